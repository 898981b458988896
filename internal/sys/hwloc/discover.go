//go:build !nohwloc

package hwloc

/*
#cgo CFLAGS: -O2 -Wall -Wextra -Wno-unused-parameter
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/dl"
)

var load = sync.OnceValue(func() error {
	_, err := dl.Load(dl.Path(LibraryEnv, "libhwloc.so.15"), &C.wr_hwloc, C.WR_HWLOC_NAMES)
	if err == nil && !C.wr_hwloc_version_matches() {
		err = errors.New("the library's major version is not that of the headers it was built with")
	}
	if err != nil {
		return fmt.Errorf("hwloc is %w: %w; install hwloc 2.1 or later (apt install libhwloc15, dnf install hwloc-libs, "+
			"or libhwloc from conda-forge), or set %s to its path", errs.ErrNotSupported, err, LibraryEnv)
	}
	return nil
})

var envMu sync.Mutex

// Discover returns the machine that an XML file from lstopo describes, or this one if the name is
// empty. The error matches errs.ErrNotSupported if the library is missing.
func Discover(xmlFile string) (*Object, error) {
	if err := load(); err != nil {
		return nil, err
	}
	envMu.Lock()
	defer envMu.Unlock()
	// Plugins bring in OpenCL, CUDA and X libraries. PCI discovery and an XML reader are built in.
	defer setenv("HWLOC_PLUGINS_PATH", "")()
	defer setenv("HWLOC_HIDE_ERRORS", cmp.Or(os.Getenv("HWLOC_HIDE_ERRORS"), "2"))()

	file := C.CString(xmlFile)
	defer C.free(unsafe.Pointer(file))
	var topology C.hwloc_topology_t
	if code := syscall.Errno(C.wr_hwloc_open(file, &topology)); code != 0 {
		if xmlFile != "" {
			return nil, fmt.Errorf("hwloc cannot read %s: %w; write it with lstopo --of xml", xmlFile, code)
		}
		return nil, fmt.Errorf("hwloc cannot read this host's layout: %w", code)
	}
	defer C.wr_hwloc_close(topology)
	return convert(C.wr_hwloc_root(topology)), nil
}

func setenv(name, value string) (undo func()) {
	old, set := os.LookupEnv(name)
	_ = os.Setenv(name, value) // these fail only on a malformed name
	if set {
		return func() { _ = os.Setenv(name, old) }
	}
	return func() { _ = os.Unsetenv(name) }
}

func convert(from C.hwloc_obj_t) *Object {
	o := &Object{Index: int(int32(from.os_index))}
	attr := unsafe.Pointer(from.attr)
	switch from._type {
	case C.HWLOC_OBJ_PACKAGE:
		o.Kind = Package
	case C.HWLOC_OBJ_NUMANODE:
		o.Kind = NUMANode
	case C.HWLOC_OBJ_CORE:
		o.Kind = Core
	case C.HWLOC_OBJ_BRIDGE:
		bridge := (*C.struct_hwloc_bridge_attr_s)(attr)
		if bridge.upstream_type == C.HWLOC_OBJ_BRIDGE_HOST {
			bus := C.wr_hwloc_bus_below(from)
			o.Kind, o.PCI = HostBridge, fmt.Sprintf("%04x:%02x", bus>>8, bus&0xff)
		} else {
			o.Kind, o.PCI = Bridge, address((*C.struct_hwloc_pcidev_attr_s)(unsafe.Pointer(&bridge.upstream)))
		}
	case C.HWLOC_OBJ_PCI_DEVICE:
		pci := (*C.struct_hwloc_pcidev_attr_s)(attr)
		o.Kind, o.PCI, o.Class, o.Vendor = PCIDevice, address(pci), uint16(pci.class_id), uint16(pci.vendor_id)
	case C.HWLOC_OBJ_OS_DEVICE:
		switch (*C.struct_hwloc_osdev_attr_s)(attr)._type {
		case C.HWLOC_OBJ_OSDEV_OPENFABRICS:
			o.Kind, o.Name = RDMADevice, C.GoString(from.name)
		case C.HWLOC_OBJ_OSDEV_NETWORK:
			o.Kind, o.Name = Interface, C.GoString(from.name)
		}
	}
	for cpu := C.wr_hwloc_next_cpu(from, -1); cpu >= 0; cpu = C.wr_hwloc_next_cpu(from, cpu) {
		o.CPUs = append(o.CPUs, int(cpu))
	}
	for _, child := range []C.hwloc_obj_t{from.memory_first_child, from.first_child, from.io_first_child} {
		for ; child != nil; child = child.next_sibling {
			o.Children = append(o.Children, convert(child))
		}
	}
	return o
}

func address(pci *C.struct_hwloc_pcidev_attr_s) string {
	return fmt.Sprintf("%04x:%02x:%02x.%x", pci.domain, pci.bus, pci.dev, pci._func)
}
