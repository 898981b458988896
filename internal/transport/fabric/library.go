//go:build !nofabric

package fabric

/*
#cgo CFLAGS: -O2 -Wall -Wextra -Wno-unused-parameter
#include <stdlib.h>
#include "library.h"
*/
import "C"

import (
	"fmt"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/dl"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// loadEnv holds while libfabric starts up, unless the user has set the variable.
var loadEnv = map[string]string{
	// libinfinipath would own SIGSEGV for the 200 ms that loading it takes, and a nil dereference
	// in any goroutine would be fatal meanwhile.
	"IPATH_NO_BACKTRACE": "1",
	// The registration cache learns of unmapped memory by hooking libc, which Go does not use.
	"FI_MR_CACHE_MAX_COUNT": "0",
	// EFA would hand peers on this host to shm. From 1.19 an endpoint's option prevents that.
	"FI_EFA_ENABLE_SHM_TRANSFER": "0",
}

var load = sync.OnceValue(func() (err error) {
	// Given only an address, the providers would make a dma-buf themselves. A bad value fails the registration later.
	if on, _, err := config.LoadDMABuf(); err == nil && !on {
		loadEnv["FI_HMEM_CUDA_USE_DMABUF"] = "0"
	}
	for name, value := range loadEnv {
		if _, set := os.LookupEnv(name); !set {
			_ = os.Setenv(name, value) // fails only on a malformed name
			defer func() { _ = os.Unsetenv(name) }()
		}
	}
	keepingSignals(func() {
		_, err = dl.Load(dl.Path(LibraryEnv, "libfabric.so.1"), &C.wr_fi, C.WR_FI_NAMES)
		if err != nil {
			err = fmt.Errorf("libfabric is %w: %w; install it (apt install libfabric1, or libfabric from "+
				"dnf or conda-forge), or set %s to its path", errs.ErrNotSupported, err, LibraryEnv)
			err = rlimit.Diagnose(err)
			return
		}
		// The first query, whatever its answer, makes libfabric read its settings.
		if list, err := getinfo("shm", "", "", 0, query{}); err == nil {
			C.wr_freeinfo(list)
		}
	})
	return err
})

// hookedSignals are those whose handlers libfabric's shm provider and the PSM libraries replace.
var hookedSignals = []syscall.Signal{syscall.SIGSEGV, syscall.SIGBUS, syscall.SIGILL, syscall.SIGABRT, syscall.SIGINT, syscall.SIGTERM}

// keepingSignals runs f, which calls libfabric, and undoes what it did to the process's signal handlers.
func keepingSignals(f func()) { dl.KeepSignals(hookedSignals, f) }

// Version loads libfabric and returns its version, such as "1.17".
// The error matches errs.ErrNotSupported if the library is missing.
func Version() (string, error) {
	if err := load(); err != nil {
		return "", err
	}
	v := C.wr_version()
	return fmt.Sprintf("%d.%d", v>>16, v&0xffff), nil
}

// query is the capabilities that one fi_getinfo asks for and the modes that it allows, beyond the fixed ones.
type query struct{ caps, mode C.uint64_t }

func getinfo(provider, fabric, source string, mrMode C.int, q query) (*C.struct_fi_info, error) {
	var text [3]*C.char
	for i, s := range []string{provider, fabric, source} {
		text[i] = C.CString(s)
		defer C.free(unsafe.Pointer(text[i]))
	}
	var list *C.struct_fi_info
	if rc := C.wr_getinfo(text[0], text[1], text[2], mrMode, q.caps, q.mode, &list); rc != 0 {
		return nil, &Error{Op: "fi_getinfo", Code: int(-rc)}
	}
	return list, nil
}
