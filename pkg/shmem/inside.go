package shmem

import (
	"context"
	"unsafe"

	"github.com/warprail/warprail/internal/core/inside"
	"github.com/warprail/warprail/internal/proxy"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/stream"
	"github.com/warprail/warprail/internal/core/team"
)

func init() {
	inside.Open = openInside
	inside.ProxyCPUs = func(pe any) []int { return pe.(*PE).core().ProxyCPUs() }
	inside.Synchronize = func(pe any, handle uintptr) error { return stream.Synchronize(pe.(*PE).core(), handle) }
	inside.Enqueue = func(pe any, handle uintptr, p inside.Post) error {
		c := stream.Call{Blocking: p.Blocking, Work: p.Work, Failed: p.Failed, Queued: p.Queued}
		descriptors, _ := p.Descriptors.([]Descriptor)
		for _, d := range descriptors {
			c.Descriptors = append(c.Descriptors, d.untyped)
		}
		return stream.Enqueue(pe.(*PE).core(), handle, c)
	}
}

func openInside(ctx context.Context, o inside.Options) (*inside.PE, error) {
	pe, err := core.OpenInGroup(ctx, o.Group, o.Started, core.Config(o.Config.(Config)), core.Options{OpenGPU: options.OpenGPU, HostHeapFile: true, ExtraHostHeap: o.More})
	if err != nil {
		return nil, err
	}
	h := pe.Heaps()
	host, device := h.Whole(memref.Host), h.Whole(memref.Device)
	return &inside.PE{
		Public: (*PE)(pe), Engine: pe.Engine(), Memory: h.Memory, Self: h.Self, Near: h.Mapped, Islands: h.Domains,
		Heaps: [2]inside.Heap{Host: {Base: host.Address(), Size: uint64(host.Len())}, Device: {Base: device.Address(), Size: uint64(device.Len())}},
		View: func(memory int, offset uint64, n int, size uint64) unsafe.Pointer {
			return unsafe.Pointer(pe.InsideView(memref.Memory(memory), offset, n, int(size)))
		},
		Team:    func(t any) (*proxy.Circle, []int) { return t.(*Team).core().SyncState(), t.(*Team).core().Ranks() },
		Claims:  [2][4]uint64{team.BarrierSignature, team.SyncSignature},
		Stalled: pe.Reporter().Log, ReportLongWait: pe.Reporter().LogLongWait, Depart: pe.CloseKeepingMemory,
	}, nil
}
