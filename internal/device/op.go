package device

import "github.com/warprail/warprail/internal/sys/cudrv"

// opKind says what an op does.
type opKind uint8

const (
	opStore    opKind = iota // from is the value
	opIn                     // from host
	opOut                    // to host
	opPartsIn                // from host, to parts that count from to
	opPartsOut               // to host, from parts that count from from
	opPut                    // between device addresses, storing words whole
	opGet                    // likewise, loading them whole
	opZero
	opAtomics // n of them, at from
)

// order is what an op must follow.
type order uint8

const (
	unordered    order = iota
	afterBarrier       // all earlier ops
	afterWait          // the same, before the CPU even looks at it
)

// op is one operation of a Queue.
type op struct {
	to, from, n uint64 // the addresses are those that kernels see, for pinned memory too
	host        []byte
	parts       []Part
	kind        opKind
	order       order
	foreign     bool // some of its device memory is the program's, outside the reserved ranges
	withinGPU   bool // it writes this GPU's own memory
	gathered    bool // it is one of several parts of a copy
}

// shortCopy is the length under which, outside MPS, the driver makes a plain copy to the device wait for its
// context's turn on the GPU.
const shortCopy = 64 << 10

// needsKernel reports whether the private context's copy engines cannot do the op at all, or not while the
// program blocks the driver.
func (o *op) needsKernel() bool { return o.foreign || o.kind == opAtomics }

// suitsEngine reports whether the copy engines are the better way for the op.
func (o *op) suitsEngine(mps bool) bool {
	if o.kind == opIn && !mps && o.n < shortCopy && (o.gathered || !o.isWords()) {
		return false
	}
	return !o.foreign && o.kind < opPut
}

// isWords reports whether the op writes whole words of 4 bytes.
func (o *op) isWords() bool { return (o.to|o.n)%4 == 0 }

// isShortMove reports whether a kernel that is launched anyway should take the op.
func (o *op) isShortMove() bool { return o.kind <= opOut && o.n < shortCopy }

func (o *op) writes() span { return span{o.to, o.to + o.n} }

func (o *op) reads() span {
	if o.kind == opStore || o.kind == opZero {
		return span{}
	}
	return span{o.from, o.from + o.n}
}

// conflicts reports whether the result depends on which of two moves comes first.
func (o *op) conflicts(other *op) bool {
	return o.writes().meets(other.writes()) || o.writes().meets(other.reads()) || o.reads().meets(other.writes())
}

var moveKinds = [...]cudrv.MoveKind{
	opStore: cudrv.MoveWord, opIn: cudrv.MovePut, opOut: cudrv.MoveGet, opPut: cudrv.MovePut, opGet: cudrv.MoveGet, opZero: cudrv.MoveZero,
}

// compose makes one kernel's work of as many of the ops as it can take, from the first on, and returns their
// number. With hasEngine, it stops at a long op that is better left to the copy engines.
func compose(w *Work, ops []op, hasEngine, mps bool) int {
	if first := &ops[0]; first.kind == opAtomics {
		w.Kernel, w.List, w.Count, w.Unordered, w.WithinGPU = cudrv.Atomics, first.from, uint32(first.n), 0, 0
		return 1
	}
	w.Kernel, w.Count, w.Unordered, w.WithinGPU = cudrv.Moves, 0, 0, 1
	for i := range ops[:min(len(ops), cudrv.MaxMoves)] {
		o := &ops[i]
		follows := i > int(w.Unordered) || i > 0 && o.order != unordered
		for j := 0; j < i && !follows; j++ {
			follows = o.conflicts(&ops[j])
		}
		forEngine := hasEngine && o.suitsEngine(mps) && !o.isShortMove()
		if o.kind == opAtomics || forEngine || follows && o.kind != opStore { // only words can follow within a kernel
			break
		}
		w.Moves[i] = cudrv.NewMove(moveKinds[o.kind], o.to, o.from, o.n)
		w.Count++
		if !follows {
			w.Unordered++
		}
		if !o.withinGPU {
			w.WithinGPU = 0
		}
	}
	return int(w.Count)
}

// throughBuffer appends the copies that do an opPut, opGet or opZero by way of pinned memory, which for an opZero
// must be zeroed. The two ends may overlap.
func (o *op) throughBuffer(ops []op, buffer Mapping) []op {
	whole, chunk := o.to, uint64(len(buffer.Bytes)-8)
	if o.kind == opGet {
		whole = o.from
	}
	// The chunks are cut, and lie in the buffer, so that no copy splits a word.
	lead := whole % 8
	chunks := (lead + o.n + chunk - 1) / chunk
	for i := range chunks {
		if o.kind != opZero && o.to > o.from {
			i = chunks - 1 - i
		}
		at, end := max(i*chunk, lead)-lead, min((i+1)*chunk-lead, o.n)
		skip := (whole + at) % 8
		in := op{kind: opIn, to: o.to + at, from: buffer.Address + skip, n: end - at, host: buffer.Bytes[skip:][:end-at], order: afterWait, foreign: o.foreign}
		if o.kind != opZero {
			out := in
			out.kind, out.to, out.from = opOut, in.from, o.from+at
			ops = append(ops, out)
		}
		ops = append(ops, in)
	}
	return ops
}
