package core

import (
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/mem/ipc"
)

// feignLink has another PE on this PE's GPU pass for one on another GPU, if the test setting asks for that.
func feignLink(peer *ipc.Peer) {
	if link := config.TestLink(); link != "" && peer.Device != 0 && peer.SameGPU {
		peer.SameGPU, peer.Atomics = false, link == config.LinkNVLink
	}
}
