package protocol

import "fmt"

// Versions is the range of protocol versions that a build speaks.
type Versions struct{ Version, Minimum uint64 }

// Current is this build's range. Raise both numbers when a message changes.
var Current = Versions{Version: 3, Minimum: 3}

// Overlaps reports whether two builds have a version in common.
func (v Versions) Overlaps(w Versions) bool { return v.Version >= w.Minimum && w.Version >= v.Minimum }

func (v Versions) String() string {
	return fmt.Sprintf("protocol version %d (minimum %d)", v.Version, v.Minimum)
}

// VersionMismatch explains why a rank that speaks its cannot join a rank 0 that speaks root.
func VersionMismatch(rank int, its, root Versions) string {
	return fmt.Sprintf("rank %d speaks %v, and rank 0 %v: build every rank with the same version of warprail", rank, its, root)
}
