//go:build !noverbs

package verbs

/*
#cgo CFLAGS: -O2 -Wall -Wextra -Wno-unused-parameter
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/dl"
)

// The function tables, by path. Endpoints point to them from C, so they live outside the Go heap.
var (
	librariesMu   sync.Mutex
	libraries     = map[string]*C.struct_vb_library{}
	efaLibraries  = map[string]*C.struct_vb_efa_library{}
	mlx5Libraries = map[string]*C.struct_vb_mlx5_library{}
)

func loadVerbs() (*C.struct_vb_library, error) {
	lib, err := loadOnce(libraries, dl.Path(LibraryEnv, "libibverbs.so.1"), C.VB_NAMES)
	if err != nil {
		return nil, fmt.Errorf("libibverbs is %w: %w; install rdma-core 34 or later (apt install "+
			"ibverbs-providers), or set %s to its path", errs.ErrNotSupported, err, LibraryEnv)
	}
	return lib, nil
}

func loadEFA() (*C.struct_vb_efa_library, error) {
	lib, err := loadOnce(efaLibraries, dl.Path(EFALibraryEnv, "libefa.so.1"), C.VB_EFA_NAMES)
	if err != nil {
		return nil, fmt.Errorf("%w; install libefa (apt install ibverbs-providers), or set %s to its path", err, EFALibraryEnv)
	}
	return lib, nil
}

func loadMLX5() (*C.struct_vb_mlx5_library, error) {
	lib, err := loadOnce(mlx5Libraries, dl.Path(MLX5LibraryEnv, "libmlx5.so.1"), C.VB_MLX5_NAMES)
	if err != nil {
		return nil, fmt.Errorf("%w; install libmlx5 (apt install ibverbs-providers), or set %s to its path", err, MLX5LibraryEnv)
	}
	return lib, nil
}

func loadOnce[Table any](loaded map[string]*Table, path, names string) (*Table, error) {
	librariesMu.Lock()
	defer librariesMu.Unlock()
	if table := loaded[path]; table != nil {
		return table, nil
	}
	var table *Table
	table = (*Table)(C.calloc(1, C.size_t(unsafe.Sizeof(*table))))
	if _, err := dl.Load(path, table, names); err != nil {
		C.free(unsafe.Pointer(table))
		return nil, err
	}
	loaded[path] = table
	return table, nil
}
