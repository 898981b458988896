//go:build !noverbs

package verbs

/*
#cgo CFLAGS: -O2 -Wall -Wextra -Wno-unused-parameter
#cgo LDFLAGS: -ldl
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
)

// library is a loaded libibverbs. It is never unloaded.
type library struct {
	c       *C.struct_vb_library
	loadEFA func() error
}

var libraries sync.Map // from the two paths to a func() (*library, error)

func load() (*library, error) {
	paths := [2]string{
		cmp.Or(strings.TrimSpace(os.Getenv(LibraryEnv)), "libibverbs.so.1"),
		cmp.Or(strings.TrimSpace(os.Getenv(EFALibraryEnv)), "libefa.so.1"),
	}
	once, _ := libraries.LoadOrStore(paths, sync.OnceValues(func() (*library, error) {
		var c *C.struct_vb_library
		if err := dlopen(paths[0], func(path *C.char) *C.char { return C.vb_load(path, &c) }); err != nil {
			return nil, fmt.Errorf("libibverbs is %w: %w; install rdma-core 34 or later (apt install "+
				"ibverbs-providers), or set %s to its path", errs.ErrNotSupported, err, LibraryEnv)
		}
		return &library{c: c, loadEFA: sync.OnceValue(func() error {
			return dlopen(paths[1], func(path *C.char) *C.char { return C.vb_load_efa(path, c) })
		})}, nil
	}))
	return once.(func() (*library, error))()
}

func dlopen(path string, open func(*C.char) *C.char) error {
	text := C.CString(path)
	defer C.free(unsafe.Pointer(text))
	reason := open(text)
	if reason == nil {
		return nil
	}
	defer C.free(unsafe.Pointer(reason))
	return errors.New(C.GoString(reason))
}
