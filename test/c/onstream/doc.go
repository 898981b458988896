// Package onstream tests NVSHMEM's ways to start, and its calls on a stream.
package onstream
