package standin

import (
	"fmt"
	"slices"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
)

// Several returns n GPUs of one process, each at its own PCI address.
func Several(n int) []*GPU {
	gpus := make([]*GPU, n)
	for i := range gpus {
		gpus[i] = &GPU{Bus: i, Visible: gpus}
	}
	return gpus
}

// PCI implements device.GPU.
func (g *GPU) PCI() string { return fmt.Sprintf("ffff:%02x:00.0", g.Bus) }

// link returns the GPU at a PCI address, if g can reach it.
func (g *GPU) link(pci string) (*GPU, error) {
	if pci == g.PCI() {
		return g, nil
	}
	i := slices.IndexFunc(g.Visible, func(other *GPU) bool { return other.PCI() == pci })
	if i < 0 {
		return nil, fmt.Errorf("%w: GPU %s is not visible to this process", errs.ErrNotSupported, pci)
	}
	if g.NoPeerAccess || g.Visible[i].NoPeerAccess {
		return nil, fmt.Errorf("%w: GPU %s has no peer access to GPU %s", errs.ErrNotSupported, g.PCI(), pci)
	}
	return g.Visible[i], nil
}

// Link implements device.GPU.
func (g *GPU) Link(pci string) device.Link {
	peer, err := g.link(pci)
	return device.Link{Access: err == nil, Atomics: err == nil && (peer == g || !g.NoNativeAtomics && !peer.NoNativeAtomics)}
}

// Links is what is wrong with a GPU's links to the others.
type Links struct {
	NoPeerAccess, NoNativeAtomics bool      // in either direction
	PeerFault                     PeerFault // of its own accesses
}

// PeerFault is how a GPU's accesses to other GPUs' segments fail with no error, as behind an IOMMU.
type PeerFault int

// The faults.
const (
	LostStores PeerFault = iota + 1
	WrongLoads           // they give all ones, and stores are lost too
)

// spoil returns what an access to those bytes of another GPU reaches.
func (f PeerFault) spoil(memory []byte) []byte {
	switch {
	case memory != nil && f == LostStores:
		return slices.Clone(memory)
	case memory != nil && f == WrongLoads:
		return slices.Repeat([]byte{0xff}, len(memory))
	}
	return memory
}

// reach returns device memory of g, or a peer's that g has been allowed.
func (g *GPU) reach(at uint64, n int) []byte {
	if b := g.find(&g.memory.device, at, n); b != nil {
		return b
	}
	return g.PeerFault.spoil(g.findAllowed(at, n))
}

// pinned is findPinned for every GPU of the process, since a pin serves them all.
func (g *GPU) pinned(at uint64, n int) (memory []byte, onGPU uint64) {
	memory, onGPU = g.findPinned(at, n)
	for i := 0; memory == nil && i < len(g.Visible); i++ {
		memory, onGPU = g.Visible[i].findPinned(at, n)
	}
	return memory, onGPU
}

// host returns the pinned memory at an address of the GPU's.
func (g *GPU) host(at uint64, n int) []byte {
	if memory, onGPU := g.pinned(at&(1<<tagShift-1), n); onGPU == at {
		return memory
	}
	return nil
}

var errPrivate = fmt.Errorf("%w: a stand-in GPU's memory cannot be shared between processes", errs.ErrNotSupported)
