package team

import (
	"context"
	"fmt"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/memref"
)

// runOnHost has the CPU make a checked call, between beginRound and endRound. The Runner takes only host
// memory, so an operand in device memory is copied through a temporary slice. Those copies are never
// cancelled, so that none outlives the call.
func (t *Team) runOnHost(ctx context.Context, c *collective.Call) error {
	if !c.Src.OnDevice() && !c.Dst.OnDevice() {
		return t.Runner().Run(ctx, &t.round, c)
	}
	memory, staged := t.set.Heaps.Memory, *c
	if c.Src.OnDevice() {
		staged.Src = memref.OfBytes(make([]byte, c.Src.Len()))
		if err := memory.CopyOut(context.WithoutCancel(ctx), staged.Src.Bytes(), c.Src.Address()); err != nil {
			return fmt.Errorf("%s: %w", t.round.Name, err)
		}
	}
	unchanged := c.Kind == collective.Broadcast && c.Dst.Address() == c.Src.Address() // on the root, in place
	if unchanged {
		staged.Dst = staged.Src
	} else if c.Dst.OnDevice() {
		staged.Dst = memref.OfBytes(make([]byte, c.Dst.Len()))
	}
	if err := t.Runner().Run(ctx, &t.round, &staged); err != nil || unchanged || !c.Dst.OnDevice() {
		return err
	}
	if err := memory.CopyIn(context.WithoutCancel(ctx), c.Dst.Address(), staged.Dst.Bytes()); err != nil {
		return fmt.Errorf("%s: %w", t.round.Name, err)
	}
	return nil
}
