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
	reads, writes := c.Src.OnDevice(), c.Dst.OnDevice()
	if reads {
		staged.Src = memref.OfBytes(make([]byte, c.Src.Len()))
	}
	if c.Kind == collective.Broadcast {
		staged.Dst, reads, writes = staged.Src, t.rank == c.Root, t.rank != c.Root
	} else if writes {
		staged.Dst = memref.OfBytes(make([]byte, c.Dst.Len()))
	}
	if reads {
		if err := memory.CopyOut(context.WithoutCancel(ctx), staged.Src.Bytes(), c.Src.Address()); err != nil {
			return fmt.Errorf("%s: %w", t.round.Name, err)
		}
	}
	if err := t.Runner().Run(ctx, &t.round, &staged); err != nil || !writes {
		return err
	}
	if err := memory.CopyIn(context.WithoutCancel(ctx), c.Dst.Address(), staged.Dst.Bytes()); err != nil {
		return fmt.Errorf("%s: %w", t.round.Name, err)
	}
	return nil
}
