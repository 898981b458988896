package kernel_test

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/warprail/warprail/internal/proxy/cmdq"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

// The stores are many more than a send queue takes, so the host queue is still held up when the kernel's
// command comes.
func TestKernelOrdersTheHostQueue(t *testing.T) {
	const n = 1 << 18
	ctx := context.Background()
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		for _, op := range []int32{kernelFence, kernelQuiet} {
			m.Run(t, 2, m.Hostile(), func(pe *shmem.PE) {
				data := Must(shmem.Alloc[uint64](ctx, pe, 2*n, shmem.Host))
				flag := Must(shmem.Alloc[uint64](ctx, pe, 1, shmem.Host))
				if pe.Rank() == 1 {
					Must(shmem.WaitUntil(ctx, flag, 0, shmem.Equal, 1))
					if last := atomic.LoadUint64(&data.Local()[2*n-2]); last != n {
						t.Errorf("the flag came after a %s, and the last store was still %d", kernelOpNames[op], last)
					}
					return
				}
				o := cmdq.HostQueue{Slots: make([]ring.Slot, n), Head: new(uint64), Tail: new(uint64)}
				for i := range o.Slots {
					o.Slots[i] = ring.Slot{Header: 8<<56 | 1<<40 | Elements(data).Offset(2*i), Value: uint64(i + 1)}
				}
				Core(pe).Engine().SetHostQueue(o)
				atomic.StoreUint64(o.Head, n)
				m.play(pe, m.threads(), []kernelStep{{op: op}, {op: kernelP, pe: 1, word: kerneltest.Address(flag, 0), value: 1}}).verify()
			})
		}
	})
}
