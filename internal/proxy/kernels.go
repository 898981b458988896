package proxy

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/proxy/progress"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
)

// kernels is what the engine tells a PE's kernels and hears from them, beside their commands.
type kernels struct {
	e       *Engine
	ring    *ring.Ring // nil without a GPU
	faulted bool       // the sticky error has the ring's fault
	notice  notice
}

// notice is how kernels hear that the host has proxied operations under way; see abi.h. One notice stands
// until a kernel's quiet comes, so a host that works alone never pays for another.
type notice struct {
	count  uint64
	quiets uint64 // the count of kernels' quiets when it was given
	job    uint64 // it is visible once the copy queue has done this many
}

func (k *kernels) makeRing(ctx context.Context) error {
	e, m := k.e, k.e.cfg.Memory
	options := e.cfg.Ring
	options.GPUDirect = !e.Staged()
	r, err := ring.New(ctx, m, options)
	if err != nil {
		return err
	}
	k.ring, e.Loop.Dump.Kernels = r, k
	e.commands.Attach(r)
	if e.cfg.Mapped == nil {
		return nil
	}
	peers := make([]ring.Peer, len(e.cfg.Mapped))
	for rank, mapped := range e.cfg.Mapped {
		if mapped != nil {
			peers[rank] = ring.Peer{Host: mapped.Host.Address, Device: mapped.Device, SameGPU: mapped.SameGPU}
		}
	}
	if err := r.SetPeers(ctx, m, peers, e.RMA.AllMapped()); err != nil {
		return err
	}
	k.notice.count = 1
	return m.CopyIn(ctx, r.HostProxiedOps(), binary.NativeEndian.AppendUint64(nil, k.notice.count))
}

// announce returns once a notice stands and is visible, ahead of a proxied operation for p.
func (k *kernels) announce(p *rma.Peer) error {
	if k.ring == nil {
		return nil
	}
	e, n := k.e, &k.notice
	if quiets := e.commands.Quiets(); quiets != n.quiets {
		n.count, n.quiets = n.count+1, quiets
		n.job = e.RMA.Copies.StoreOnDevice(k.ring.HostProxiedOps(), n.count)
	}
	const name = "tell kernels of work for a mapped PE"
	job := n.job
	err := e.Loop.Await(context.Background(), name, progress.NoPeer, func() (bool, error) { return e.RMA.Copies.ToDevice.Done() >= job, nil })
	if err != nil {
		return e.Diag.WaitError(err, name, p)
	}
	return nil
}

// pollFault makes a kernel's error the PE's.
func (k *kernels) pollFault() {
	if k.ring == nil || k.faulted {
		return
	}
	e := k.e
	if f := k.ring.Fault(); f != nil {
		k.faulted = true
		e.Async.Stick(fmt.Errorf("kernel: %w", e.Diag.Fault(*f)), true)
		if f.Status() == ring.Timeout && f.Activity != ring.InBrokenTeam && e.cfg.Stalled != nil {
			e.cfg.Stalled(e.Diag.ReportWith("a kernel's wait has timed out"))
		}
	} else if e.Async.Sticky() == nil && k.ring.HaltOutlivesError() {
		e.Async.Stick(errors.New("kernel: a call failed while its error was being acknowledged; acknowledge again"), true)
	}
}

// resume lets kernels put and signal again, after a call of theirs has failed. It may wait for the GPU,
// so the caller must not hold the mutex.
func (k *kernels) resume() error {
	if k.ring == nil {
		return nil
	}
	k.e.memoryMu.Lock()
	defer k.e.memoryMu.Unlock()
	if k.e.Loop.Phase() != progress.Running {
		return nil
	}
	if err := k.ring.Resume(context.Background(), k.e.cfg.Memory); err != nil {
		return fmt.Errorf("resume kernels' calls: %w", err)
	}
	return nil
}

// forget tells later kernels that these peers are gone. The caller must not hold the mutex.
func (k *kernels) forget(gone []*rma.Peer) error {
	if k.ring == nil || len(gone) == 0 {
		return nil
	}
	ctx, m := context.Background(), k.e.cfg.Memory
	err := k.ring.NoteLoss(ctx, m, gone[len(gone)-1].Rank)
	for _, p := range gone {
		if p.Mapped != nil {
			err = errors.Join(err, k.ring.ForgetPeer(ctx, m, p.Rank))
		}
	}
	return err
}

// BeginDump implements progress.KernelWaits.
func (k *kernels) BeginDump(number uint64) { k.ring.StartWaitDump(number) }

// EndDump implements progress.KernelWaits.
func (k *kernels) EndDump() (waits []progress.Wait) {
	for _, w := range k.ring.FinishWaitDump() {
		waits = append(waits, k.e.Diag.KernelWait(w))
	}
	return waits
}
