// Package span has the one range check.
package span

// Within reports whether length bytes at offset lie in size bytes. No sum in it can overflow.
func Within(offset, length, size uint64) bool { return offset <= size && length <= size-offset }
