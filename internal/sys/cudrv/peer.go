package cudrv

// #include "shim.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/warprail/warprail/internal/errs"
)

// PCI is the GPU's address, which names it alike in every process of a host.
func (c *Context) PCI() string { return c.properties.PCI }

// ErrHidden is the error for a GPU that the driver does not show to this process.
var ErrHidden = errors.New("not visible to this process")

// ordinalOf finds the GPU at a PCI address.
func ordinalOf(pci string) (int, error) {
	n, err := Count()
	for ordinal := 0; ordinal < n && err == nil; ordinal++ {
		var p Properties
		p, err = Describe(ordinal)
		if err == nil && strings.EqualFold(pci, p.PCI) {
			return ordinal, nil
		}
	}
	return 0, cmp.Or(err, fmt.Errorf("%w: GPU %s is %w", errs.ErrNotSupported, pci, ErrHidden))
}

// PeerAccess says whether this GPU can reach the memory of the one at a PCI address, and whether its
// atomics there are atomic against that GPU's own.
func (c *Context) PeerAccess(pci string) (access, atomics bool, err error) {
	if strings.EqualFold(pci, c.PCI()) {
		return true, true, nil
	}
	ordinal, err := ordinalOf(pci)
	if err != nil {
		return false, false, err
	}
	var can, native C.int
	err = check("ask about peer access", C.wr_cu_peer_attributes(C.int(c.ordinal), C.int(ordinal), &can, &native))
	return can != 0, can != 0 && native != 0, err
}
