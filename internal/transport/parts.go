package transport

// Part is a run of bytes in a region.
type Part = struct{ Offset, Length uint64 }

// PartWriter is an Endpoint on which one write of several runs costs less than a write for each.
type PartWriter interface {
	// MaxParts is how many runs a write may have at each end. It is under 2 if there is no gain.
	MaxParts() int
	// WriteParts is Post for one Delivered Write or WriteImm, which takes the bytes of from, one after
	// another, to those of to. A WriteImm gives one Notice, once every part has landed. The op's own
	// offsets and length are ignored. The slices are not kept.
	WriteParts(op *Op, from, to []Part) (n int, err error)
}
