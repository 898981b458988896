package core

import (
	"context"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/mem/ipc"
)

// checkLink proves the mapping of another PE if that is on another GPU, given the mark in its hello. Under
// the test setting, a PE on this GPU passes for such a one.
func (o *opener) checkLink(ctx context.Context, peer *ipc.Peer, mark uint64) error {
	if link := config.TestLink(); link != "" && peer.Device != 0 && peer.SameGPU {
		peer.SameGPU, peer.Link.Atomics = false, link == config.LinkNVLink
	}
	if peer.Device == 0 || peer.SameGPU {
		return nil
	}
	return o.pe.heaps.Self.Prove(ctx, peer, mark, o.pe.Rank())
}
