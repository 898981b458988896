package conformance

import (
	"fmt"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/transport"
)

// RunHuge writes more than 4 GiB in operations as long as the endpoint allows, the last with a
// notice. It is for transports that do not pin their memory.
func RunHuge(t *testing.T, open Opener) {
	const (
		stride = 8 << 20
		window = 128 << 10 // at the start of each stride, which is all that is checked
		length = 1<<32 + 2*stride + window - 5
	)
	c := newCluster(t, open, 2)
	a, b := c.nodes[0], c.nodes[1]
	src, dst := c.zeros(a, length), c.zeros(b, 1<<32+3*stride)

	// The rest of every stride is the same few pages, so the target needs little memory.
	sink, err := unix.MemfdCreate("sink", unix.MFD_CLOEXEC)
	c.must(err)
	defer func() { c.must(unix.Close(sink)) }()
	c.must(unix.Ftruncate(sink, stride))
	for at := 0; at < length; at += stride {
		_, err := unix.MmapPtr(sink, 0, unsafe.Pointer(&dst.data[at+window]), stride-window,
			unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_FIXED|unix.MAP_POPULATE)
		c.must(err)
		scramble(src.data[at:min(at+window, length)])
	}
	// Advice only: the untouched zeros are then read without a fault for each page.
	_ = unix.Madvise(src.data, unix.MADV_HUGEPAGE)

	op := rma(transport.Write, 1, src, dst, 0)
	posted := 0
	for limit := a.Info().MaxTransfer; length-op.Offset > limit; op.Offset += limit {
		op.RemoteOffset, op.Length = op.Offset, limit
		c.post(a, op)
		posted++
	}
	c.take(a, posted)
	op.Kind, op.Imm, op.RemoteOffset, op.Length = transport.WriteImm, 4, op.Offset, length-op.Offset
	c.post(a, op)
	c.timeout *= 10
	if got := c.take(b, 1)[0]; got != (transport.Completion{Kind: transport.Notice, Imm: 4}) {
		c.Fatalf("the target got %+v", got)
	}
	for at := 0; at < length; at += stride {
		end := min(at+window, length)
		c.same(fmt.Sprintf("at offset %#x", at), dst.data[at:end], src.data[at:end])
	}
	c.same("past the end", dst.data[length:][:5], make([]byte, 5))
	c.take(a, 1)
	c.take(b, 0)
}
