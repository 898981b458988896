package teamgpu

// #include <warprail/collective/abi.h>
import "C"

import (
	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/reduce"
)

// Call is one member's part in a collective call, as the library's kernels take it.
type Call struct {
	c     C.warprail_call
	lists []uint64 // the team's two lists of offsets, or nil
	// counts is this member's operand of the WARPRAIL_CALL_COUNTS that goes first, if the call is an all-to-all with counts.
	counts [2]uint64
}

func signature(call, types, length uint64, root int) C.warprail_u64 {
	const longest = 1<<C.WARPRAIL_SIGNATURE_ROOT_SHIFT - 1
	return C.warprail_u64(call<<C.WARPRAIL_SIGNATURE_CALL_SHIFT | types | uint64(root)<<C.WARPRAIL_SIGNATURE_ROOT_SHIFT | length&longest)
}

func withoutData(call uint64) *Call {
	return &Call{c: C.warprail_call{signature: signature(call, 0, 0, 0)}}
}

// Barrier returns that call.
func Barrier() *Call { return withoutData(C.WARPRAIL_CALL_BARRIER) }

// Sync returns that call.
func Sync() *Call { return withoutData(C.WARPRAIL_CALL_SYNC) }

// Other stands for a call that kernels cannot make, or whose arguments are bad. All members fail it.
func Other() *Call {
	c := withoutData(C.WARPRAIL_CALL_OTHER)
	c.c.rejection = C.WARPRAIL_REJECT_SIGNATURE
	return c
}

func (c *Call) kind() uint64 { return uint64(c.c.signature >> C.WARPRAIL_SIGNATURE_CALL_SHIFT) }

func (c *Call) movesData() bool {
	return c.kind() > C.WARPRAIL_CALL_SYNC && c.kind() != C.WARPRAIL_CALL_OTHER
}

func (c *Call) reduction() uint64 {
	return uint64(c.c.signature) >> C.WARPRAIL_SIGNATURE_REDUCTION_SHIFT & 0xf
}

var callNumbers = [...]uint64{
	collective.Broadcast: C.WARPRAIL_CALL_BROADCAST, collective.Reduce: C.WARPRAIL_CALL_REDUCE_ROOT, collective.AllReduce: C.WARPRAIL_CALL_REDUCE,
	collective.ReduceScatter: C.WARPRAIL_CALL_REDUCE_SCATTER, collective.ReduceScatterV: C.WARPRAIL_CALL_REDUCE_SCATTER_V,
	collective.AllGather: C.WARPRAIL_CALL_FCOLLECT, collective.AllGatherV: C.WARPRAIL_CALL_COLLECT,
	collective.AllToAll: C.WARPRAIL_CALL_ALLTOALL, collective.AllToAllV: C.WARPRAIL_CALL_ALLTOALLV,
	collective.Gather: C.WARPRAIL_CALL_GATHER, collective.Scatter: C.WARPRAIL_CALL_SCATTER,
}

var reductionNumbers = [...]uint64{
	reduce.Sum: C.WARPRAIL_REDUCE_SUM, reduce.Product: C.WARPRAIL_REDUCE_PROD, reduce.Min: C.WARPRAIL_REDUCE_MIN, reduce.Max: C.WARPRAIL_REDUCE_MAX,
	reduce.And: C.WARPRAIL_REDUCE_AND, reduce.Or: C.WARPRAIL_REDUCE_OR, reduce.Xor: C.WARPRAIL_REDUCE_XOR, reduce.Average: C.WARPRAIL_REDUCE_AVG,
}

// typeNumbers has each type's class << 2 | the log of its size.
var typeNumbers = [...]uint64{
	reduce.Int8: signed, reduce.Int16: signed + 1, reduce.Int32: signed + 2, reduce.Int64: signed + 3,
	reduce.Uint8: unsigned, reduce.Uint16: unsigned + 1, reduce.Uint32: unsigned + 2, reduce.Uint64: unsigned + 3,
	reduce.Float16: floating + 1, reduce.Float32: floating + 2, reduce.Float64: floating + 3, reduce.BFloat16: C.WARPRAIL_CLASS_BFLOAT<<2 + 1,
}

const signed, unsigned, floating = C.WARPRAIL_CLASS_SIGNED << 2, C.WARPRAIL_CLASS_UNSIGNED << 2, C.WARPRAIL_CLASS_FLOAT << 2

// everyMember is the field only of blocks that every member has.
const everyMember = -1

func blocks(base, stride, bytes uint64, only int) C.warprail_blocks {
	return C.warprail_blocks{base: C.warprail_u64(base), stride: C.warprail_u64(stride), bytes: C.warprail_u64(bytes), only: C.int(only)}
}

// Describe gives a checked call to the kernels, who see its operands at those addresses. element tells the type of
// its elements from any other.
func (t *Team) Describe(call *collective.Call, element uint8, dst, src uint64) *Call {
	n, isRoot := uint64(t.size()), call.Root == t.arg.Rank
	dstBytes, srcBytes := uint64(call.Dst.Len()), uint64(call.Src.Len())
	out := new(Call)
	c, longest := &out.c, srcBytes
	c.sent, c.received = blocks(src, 0, srcBytes, everyMember), blocks(dst, 0, dstBytes, everyMember)
	eachOf := func(base, bytes uint64) C.warprail_blocks { return blocks(base, bytes/n, bytes/n, everyMember) }
	switch call.Kind {
	case collective.Broadcast:
		longest, c.received.only = dstBytes, C.int(call.Root)
		if !isRoot {
			c.sent = blocks(0, 0, 0, 0)
		}
	case collective.Reduce:
		c.sent.only = C.int(call.Root)
	case collective.AllReduce:
	case collective.Gather:
		c.sent.only, c.received = C.int(call.Root), eachOf(dst, dstBytes)
	case collective.AllGather:
		c.received = eachOf(dst, dstBytes)
	case collective.Scatter:
		longest, c.sent, c.received.only = dstBytes, eachOf(src, srcBytes), C.int(call.Root)
	case collective.ReduceScatter:
		longest, c.sent = dstBytes, eachOf(src, srcBytes)
	case collective.AllToAll:
		longest, c.sent, c.received = srcBytes/n, eachOf(src, srcBytes), eachOf(dst, dstBytes)
	case collective.AllGatherV:
		longest = out.list(&c.received, 2, call.Recv, call.Size)
	case collective.ReduceScatterV:
		longest = out.list(&c.sent, 1, call.Send, call.Size)
	case collective.AllToAllV:
		out.list(&c.received, 2, call.Recv, call.Size)
		out.counts, longest = [2]uint64{t.balance(call), out.list(&c.sent, 1, call.Send, call.Size)}, 0
	}
	if (call.Kind == collective.AllToAll || call.Kind == collective.AllToAllV) && dst == src && srcBytes != 0 {
		c.overwrites = 1
	}
	types, length := uint64(0), longest
	if call.Kind.Reduces() {
		types = typeNumbers[call.Type]<<C.WARPRAIL_SIGNATURE_SIZE_SHIFT | reductionNumbers[call.Op]<<C.WARPRAIL_SIGNATURE_REDUCTION_SHIFT
	}
	if call.Kind != collective.AllToAllV { // whose counts differ between members
		for _, offset := range out.lists {
			length = collective.Mix(length, offset)
		}
	}
	c.signature, c.longest, c.variant = signature(callNumbers[call.Kind], types, length, call.Root), C.warprail_u64(longest), C.warprail_u32(element)
	return out
}

// list has blocks of those counts lie end to end, by one of the team's lists. It returns the longest.
func (c *Call) list(b *C.warprail_blocks, number int, counts []int, size int) (longest uint64) {
	if c.lists == nil {
		c.lists = make([]uint64, 2*(len(counts)+1))
	}
	b.list = C.int(number)
	offsets := c.lists[(number-1)*(len(counts)+1):]
	for i, count := range counts {
		offsets[i+1], longest = offsets[i]+uint64(count*size), max(longest, uint64(count*size))
	}
	return longest
}

// balance is the hashes of the lengths that this member sends, less those of the lengths that it expects. The
// members' balances add up to zero if their counts match.
func (t *Team) balance(call *collective.Call) (sum uint64) {
	hash := func(from, to, count int) uint64 { return collective.Mix(uint64(from*t.size()+to+1), uint64(count)) }
	for other := range t.size() {
		sum += hash(t.arg.Rank, other, call.Send[other]) - hash(other, t.arg.Rank, call.Recv[other])
	}
	return sum
}
