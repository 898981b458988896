package team

import (
	"context"
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/teamgpu"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/diag"
	"github.com/warprail/warprail/internal/proxy/ring"
)

// This file has kernels make a team's calls. Package teamgpu has their launches.

// timeSlicedBytes is the longest operand for which the CPU is quicker than kernels that take turns on one GPU.
const timeSlicedBytes = 4 << 20

// prepareForKernels sets up the team's state on the GPU, before the sync round that ends its creation.
func (t *Team) prepareForKernels(ctx context.Context) (err error) {
	heaps := t.set.Heaps
	if heaps.NoGPU != nil {
		return nil
	}
	if !heaps.Enter() {
		return errs.ErrClosed
	}
	defer heaps.Leave()
	t.gpu, err = t.set.GPU.Prepare(ctx, t.slot, t.serial, t.ranks, t.rank)
	if err != nil {
		return fmt.Errorf("prepare a team for kernels: %w", err)
	}
	if t.runsKernels() {
		t.state.Attach(kernelSide{t})
	}
	return nil
}

// runsKernels reports whether the library's kernels can make the team's calls. All members find the same.
func (t *Team) runsKernels() bool { return t.gpu != nil && t.set.GPU.Stripes > 0 }

// kernelSide implements teamsync.Kernels.
type kernelSide struct{ t *Team }

func (k kernelSide) Rounds() *uint64      { return k.t.gpu.HostRounds() }
func (k kernelSide) SpareAddress() uint64 { return k.t.gpu.SpareAddress() }
func (k kernelSide) HasOneStep() bool     { return k.t.gpu.HasOneStep() }

func (k kernelSide) MarkAbsent(rank int) {
	if !k.t.set.Heaps.Closed() { // the proxy stops before the heaps are released
		k.t.gpu.MarkAbsent(rank)
	}
}

func (k kernelSide) Summoned(finished uint64) bool {
	t := k.t
	return t.gpu.Summoned(finished, t.forStream, func() *teamgpu.Call { return t.forKernels(Signature(t.round.Call), t.checkedCall(), 0, 0) })
}

// KernelArg returns the launch argument that a kernel takes as warprail::Team.
func (t *Team) KernelArg() ([]byte, error) {
	if t == nil {
		return nil, ErrNil
	}
	if t.closed.Load() {
		return nil, fmt.Errorf("the team: %w", errs.ErrClosed)
	}
	if err := t.set.Heaps.CheckGPU(); err != nil {
		return nil, err
	}
	return t.gpu.Argument(), nil
}

// checkedCall returns the present call, or nil unless it moves data and has good arguments.
func (t *Team) checkedCall() *collective.Call {
	if !t.hasCall {
		return nil
	}
	return &t.call
}

// forKernels describes the call with that signature. checked is nil unless it moves data, and has good arguments.
func (t *Team) forKernels(mine Signature, checked *collective.Call, dst, src uint64) *teamgpu.Call {
	switch {
	case checked != nil:
		// Structs and arrays differ only in their size.
		return t.gpu.Describe(checked, uint8(mine[0]>>elementShift)+uint8(101*collective.Mix(mine[2], 0)), dst, src)
	case mine == BarrierSignature:
		return teamgpu.Barrier()
	case mine == SyncSignature:
		return teamgpu.Sync()
	}
	return teamgpu.Other()
}

// Launches returns the kernels with which a stream makes a collective that Check has passed. It returns nil if the
// host must make the call, as it must for an operand in host memory, or must say why the team is broken.
func (t *Team) Launches(c *Collective, by teamgpu.Caller) []*device.Launch {
	if !t.runsKernels() || t.state.Broken() != nil {
		return nil
	}
	if t.gpu.HasNetwork() {
		t.set.streamedOverNetwork.Store(true)
	}
	switch c.Form {
	case Barrier:
		return t.gpu.Launches(teamgpu.Barrier(), by)
	case Sync:
		return t.gpu.Launches(teamgpu.Sync(), by)
	case Data:
	}
	var checked collective.Call
	if c.check(t, &checked) != nil || onHost(&checked.Dst) || onHost(&checked.Src) {
		return nil
	}
	return t.gpu.Launches(t.forKernels(c.signature(), &checked, checked.Dst.Address(), checked.Src.Address()), by)
}

func onHost(r *memref.Ref) bool { return r.Len() != 0 && !r.OnDevice() }

// DeliverStreamed returns once the network has delivered what the finished collectives of streams have sent.
func (s *Set) DeliverStreamed(ctx context.Context) error {
	if !s.streamedOverNetwork.Load() {
		return nil
	}
	return s.world.state.Deliver(ctx, "deliver the data of collectives")
}

// prefersKernels reports whether this member begins a call with a kernel. It may yet be summoned to one.
func (t *Team) prefersKernels(c *collective.Call) bool {
	short := max(c.Dst.Len(), c.Src.Len()) <= timeSlicedBytes
	return t.runsKernels() && (c.Dst.OnDevice() || c.Src.OnDevice()) && (!t.set.GPU.TimeSliced || !short)
}

// brokenByStream returns an error if a stream's kernel has given up a call, so that the members are out of step.
func (t *Team) brokenByStream() error {
	if t.gpu == nil || t.gpu.Broken() == ring.OK {
		return nil
	}
	return fmt.Errorf("a kernel has given it up: %w", diag.BreakCause(t.gpu.Broken()))
}

// breakForKernels follows a call that may have broken the team on the host. The members would otherwise pair that
// call with the next one of this member's streams, graphs or kernels. The heaps must be safe from Close.
func (t *Team) breakForKernels() {
	if !t.runsKernels() || t.gpu.Broken() != ring.OK {
		return
	}
	switch cause := t.state.Broken(); {
	case cause == nil:
	case errors.Is(cause, errs.ErrPeerLost):
		t.gpu.Break(ring.PeerLost)
	default:
		t.gpu.Break(ring.Timeout) // as for a kernel that is cancelled
	}
}

// shareBreak is breakForKernels outside a sync round.
func (t *Team) shareBreak() {
	if t.set.Heaps.Enter() {
		defer t.set.Heaps.Leave()
		t.breakForKernels()
	}
}

// awaitKernel returns the wait of a call with that name for its kernels.
func (t *Team) awaitKernel(ctx context.Context, name string) teamgpu.Await {
	return func(done func() (bool, error)) error { return t.state.AwaitKernel(ctx, name, done) }
}

// awaitQueued waits for the calls that streams have queued, unless the team can make no more.
func (t *Team) awaitQueued(ctx context.Context, name string) error {
	if !t.runsKernels() || t.state.Doomed() {
		return nil
	}
	if !t.set.Heaps.Enter() {
		return errs.ErrClosed
	}
	defer t.set.Heaps.Leave()
	return t.gpu.AwaitQueued(ctx, t.awaitKernel(ctx, name))
}

// runKernels has kernels make the call that beginRound has readied.
func (t *Team) runKernels(ctx context.Context) error {
	r, checked := &t.round, t.checkedCall()
	if err := t.state.Ready(ctx, r); err != nil {
		return err
	}
	operands, err := t.reachOperands(ctx, checked)
	if err != nil {
		return fmt.Errorf("%s: %w", r.Name, err)
	}
	defer func() { operands.releaseAfter(err) }()
	r.Begun = true
	await := t.awaitKernel(ctx, r.Name)
	if !t.forStream {
		err = t.gpu.AwaitQueued(ctx, await)
	}
	if err == nil {
		err = t.gpu.Run(ctx, t.forKernels(Signature(r.Call), checked, operands.dst, operands.src), await)
	}
	if err == nil && t.gpu.HasNetwork() { // the process may exit straight after the call
		err = t.state.Deliver(ctx, r.Name)
	}
	if err != nil && !errors.Is(err, teamgpu.ErrMismatch) {
		t.state.Break(err)
	}
	if err == nil {
		err = operands.copyBack(context.WithoutCancel(ctx))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", r.Name, err)
	}
	return nil
}
