package shmem

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// The stores are many more than a lane takes, so the outbox is still held up when the kernel's
// command comes.
func TestKernelOrdersTheOutbox(t *testing.T) {
	const n = 1 << 18
	ctx := context.Background()
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		for _, op := range []int32{kernelFence, kernelQuiet} {
			m.run(t, 2, m.hostile(), func(pe *PE) {
				data := must(Alloc[uint64](ctx, pe, 2*n, Host))
				flag := must(Alloc[uint64](ctx, pe, 1, Host))
				if pe.Rank() == 1 {
					must(WaitUntil(ctx, flag, 0, Equal, 1))
					if last := atomic.LoadUint64(&data.Local()[2*n-2]); last != n {
						t.Errorf("the flag came after a %s, and the last store was still %d", kernelOpNames[op], last)
					}
					return
				}
				o := proxy.Outbox{Slots: make([]ring.Slot, n), Head: new(uint64), Tail: new(uint64)}
				for i := range o.Slots {
					o.Slots[i] = ring.Slot{Header: 8<<56 | 1<<40 | data.b.at(2*i), Value: uint64(i + 1)}
				}
				pe.engine.SetOutbox(o)
				atomic.StoreUint64(o.Head, n)
				m.play(pe, m.threads(), []kernelStep{{op: op}, {op: kernelP, pe: 1, word: kernelAddress(flag, 0), value: 1}}).verify()
			})
		}
	})
}
