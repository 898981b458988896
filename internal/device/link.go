package device

import (
	"errors"
	"fmt"

	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/sys/nvml"
)

// Link is how one GPU reaches the memory of another.
type Link struct {
	Access, Atomics bool  // it can load and store there; and its atomics there are native
	Doubt           error // why neither could be learnt: Access is then assumed, and Atomics is not
}

// Link asks the driver about the GPU at a PCI address, or NVML if this process cannot see that GPU.
func (c cuda) Link(pci string) (l Link) {
	var err error
	l.Access, l.Atomics, err = c.PeerAccess(pci)
	if hidden := err; errors.Is(hidden, cudrv.ErrHidden) {
		l.Access, l.Atomics, err = nvml.Link(c.PCI(), pci)
		if err != nil {
			err = fmt.Errorf("%w, and %w", hidden, err)
		}
	}
	if err != nil {
		return Link{Access: true, Doubt: err}
	}
	return l
}
