// Package gdrcopy maps device memory into the host's address space with NVIDIA's GDRCopy, which
// it loads at first use.
package gdrcopy

// #cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
// #include <stdlib.h>
// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/dl"
)

const (
	soname     = "libgdrapi.so.2"
	deviceFile = "/dev/gdrdrv"
)

var (
	// mu guards libraries, and every call but the copies: GDRCopy has unguarded state of its own.
	mu        sync.Mutex
	libraries = map[string]*C.wr_gdr_library{}
)

func load() (*C.wr_gdr_library, error) {
	path := dl.Path(config.EnvLibGDRAPI, soname)
	if lib := libraries[path]; lib != nil {
		return lib, nil
	}
	var table C.wr_gdr_library
	lib, err := dl.Load(path, &table, C.WR_GDR_NAMES)
	if err != nil {
		return nil, fmt.Errorf("%w: cannot load the GDRCopy library (%w): install GDRCopy, or set %s to its %s",
			errs.ErrNotSupported, err, config.EnvLibGDRAPI, soname)
	}
	// Where both exist, only the newer works without the kernel module.
	if newer, err := lib.Symbol("gdr_get_info_v2"); err == nil {
		table.gdr_get_info = (*[0]byte)(newer)
	}
	// Mappings point to the table, so it lives outside the Go heap.
	kept := (*C.wr_gdr_library)(C.calloc(1, C.sizeof_wr_gdr_library))
	*kept = table
	libraries[path] = kept
	return kept, nil
}

func versionOf(lib *C.wr_gdr_library) string {
	var major, minor C.int
	C.wr_gdr_version(lib, &major, &minor)
	return fmt.Sprintf("%d.%d", major, minor)
}

// connect opens the kernel module. The caller holds mu.
func connect() (*C.wr_gdr_library, unsafe.Pointer, error) {
	lib, err := load()
	if err != nil {
		return nil, nil, err
	}
	connection := C.wr_gdr_open(lib)
	if connection == nil {
		return nil, nil, fmt.Errorf("%w: GDRCopy %s is installed, but %s",
			errs.ErrNotSupported, versionOf(lib), whyClosed(unix.Access(deviceFile, unix.R_OK|unix.W_OK)))
	}
	return lib, connection, nil
}

// whyClosed explains a failed gdr_open, which gives no code, from the access to the device file.
func whyClosed(access error) string {
	switch {
	case access == nil:
		return "it cannot use the gdrdrv kernel module: install the library and the module from one release"
	case errors.Is(access, os.ErrNotExist):
		return "there is no " + deviceFile + ": load the gdrdrv kernel module, and in a container pass that device in"
	}
	return fmt.Sprintf("the gdrdrv kernel module is out of reach (%v): allow this user to read and write %s", access, deviceFile)
}

func failure(call string, code C.int) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("%s: %w", call, syscall.Errno(code))
}

// Probe returns the library's version if it loads and reaches its kernel module, and otherwise
// ErrNotSupported with the reason. Only Map can tell whether a given GPU's memory can be mapped.
func Probe() (version string, err error) {
	mu.Lock()
	defer mu.Unlock()
	lib, connection, err := connect()
	if err != nil {
		return "", err
	}
	return versionOf(lib), failure("gdr_close", C.wr_gdr_close(lib, connection))
}
