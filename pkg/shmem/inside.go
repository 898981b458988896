package shmem

import (
	"context"
	"errors"
	"unsafe"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/core/inside"
	"github.com/warprail/warprail/internal/proxy"
)

func init() {
	inside.Open = openInside
	inside.ProxyCPUs = func(pe any) []int { return pe.(*PE).proxyCPUs }
}

func openInside(ctx context.Context, o inside.Options) (*inside.PE, error) {
	cfg := o.Config.(Config)
	cfg.forC, cfg.more = true, o.More
	p, err := cfg.resolve(config.JobVariables...)
	if err != nil {
		return nil, errors.Join(err, o.Group.Leave(nil))
	}
	pe, err := p.openAs(ctx, o.Started, func(context.Context) (bootstrap.Group, error) { return o.Group, nil })
	if err != nil {
		return nil, err
	}
	return &inside.PE{
		Public: pe, Engine: pe.engine, Memory: pe.memory, Self: pe.self, Near: pe.near, Islands: pe.teams.islands,
		Heaps: [2]inside.Heap{
			Host:   {Base: uint64(uintptr(unsafe.Pointer(&pe.hostHeap.Bytes[0]))), Size: pe.layout[Host].Usable},
			Device: {Base: pe.deviceHeap.Base, Size: pe.layout[Device].Usable},
		},
		View: func(memory int, offset uint64, n int, size uint64) unsafe.Pointer {
			return unsafe.Pointer(&Array[byte]{block{pe: pe, memory: Memory(memory), offset: offset, count: n, size: size}})
		},
		Team:           func(team any) (*proxy.Circle, []int) { return team.(*Team).circle, team.(*Team).ranks },
		Claims:         [2][4]uint64{{callBarrier}, {callSync}},
		Stalled:        pe.reportStall,
		ReportLongWait: pe.reportLongWait,
		Depart: func() error {
			pe.lent = true
			return pe.Close()
		},
	}, nil
}
