package teamgpu

// #include <warprail/collective/abi.h>
import "C"

import "math/bits"

// Kernel is one of the kernels of this package. They are all loaded together.
const Kernel = "warprail_team_barrier"

// shape is the kernel for a call, with its blocks and threads. Members that agree on the call have as many stripes.
type shape struct {
	kernel           string
	stripes, threads int
	attempts         bool // the kernel starts with a quick attempt; see collective/library.cuh
}

const warp, vectorBytes = 32, 16

// within returns how many workers share that much work if each is to have about `each`, from 1 up to a limit.
func within(work, each uint64, limit int) int {
	return int(min(max((work+each-1)/each, 1), uint64(limit)))
}

func (t *Team) shapeOf(c *Call) shape {
	switch {
	case !c.movesData():
		return shape{kernel: Kernel, stripes: 1, threads: warp}
	case c.c.longest <= C.warprail_u64(t.state.eager_bytes) && c.kind() != C.WARPRAIL_CALL_ALLTOALLV:
		return t.eagerShape(c)
	}
	return t.longShape(c)
}

// isSimple is the kernels' is_simple.
func (t *Team) isSimple() bool { return !t.HasNetwork() && t.HasOneStep() }

// eagerShape gives each vector of each member's block a thread of its own, if it can.
func (t *Team) eagerShape(c *Call) shape {
	const dataWarps, mostStripes = 8, 16
	vectors := uint64(t.size()) * ((uint64(c.c.longest) + vectorBytes - 1) / vectorBytes)
	// One more warp runs the sync round.
	s := shape{kernel: "warprail_team_short", stripes: 1, threads: warp * (within(vectors, warp, dataWarps) + 1)}
	if t.isSimple() {
		stripes := within(vectors, dataWarps*warp, min(mostStripes, t.job.Stripes))
		s.stripes, s.attempts = 1<<(bits.Len(uint(stripes))-1), c.lists == nil
	}
	return s
}

func (t *Team) longShape(c *Call) shape {
	const (
		threads = 512
		// A stripe's first loads take this much of a mapped member's block or piece.
		mappedShare = vectorBytes * threads
		// Over a network, a stripe has messages of about this length, and more stripes only add messages.
		networkShare, networkStripes = 512 << 10, 8
	)
	n, longest, most := uint64(t.size()), uint64(c.c.longest), min(t.stripes, t.job.Stripes)
	s, mapped := shape{kernel: "warprail_team_move", threads: threads}, "warprail_team_mapped_move"
	if c.reduction() != 0 {
		s.kernel, mapped = "warprail_team_reduce", "warprail_team_mapped_reduce"
	}
	switch c.kind() {
	case C.WARPRAIL_CALL_ALLTOALLV: // only the kernels learn the longest block
		longest = 1 << 40
	case C.WARPRAIL_CALL_REDUCE, C.WARPRAIL_CALL_REDUCE_ROOT:
		longest /= n
	}
	if t.HasNetwork() {
		if c.kind() == C.WARPRAIL_CALL_BROADCAST {
			longest /= n - 1
		}
		s.stripes = within(longest, networkShare, min(most, networkStripes))
		return s
	}
	if t.isSimple() && c.kind() != C.WARPRAIL_CALL_ALLTOALLV {
		s.kernel, s.attempts = mapped, t.inDeviceHeap(&c.c.sent)
	}
	s.stripes = within(longest, mappedShare, most)
	return s
}

// inDeviceHeap reports whether peers can read those blocks, if there are any.
func (t *Team) inDeviceHeap(b *C.warprail_blocks) bool {
	heap := t.job.Engine.Context().Device
	return b.base == 0 || uint64(b.base)-heap.Base < heap.Size
}
