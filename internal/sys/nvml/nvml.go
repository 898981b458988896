// Package nvml asks NVIDIA's management library how two GPUs are linked. Unlike the CUDA driver, it also
// knows the GPUs that CUDA_VISIBLE_DEVICES hides. It is loaded at first use.
package nvml

/*
#cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
#include <stdlib.h>

// An int result is an nvmlReturn_t, and void* is an nvmlDevice_t.
#define WR_NVML_SYMBOLS(X)                                         \
  X(int, nvmlInit_v2, (void))                                      \
  X(const char*, nvmlErrorString, (int))                           \
  X(int, nvmlDeviceGetHandleByPciBusId_v2, (const char*, void**))  \
  X(int, nvmlDeviceGetP2PStatus, (void*, void*, int, int*))
#define WR_NVML_POINTER(result, name, params) result(*name) params;
#define WR_NVML_NAME(result, name, params) #name " "
#define WR_NVML_NAMES WR_NVML_SYMBOLS(WR_NVML_NAME)
typedef struct {
  WR_NVML_SYMBOLS(WR_NVML_POINTER)
} wr_nvml;

// From nvmlGpuP2PCapsIndex_t and nvmlGpuP2PStatus_t.
enum { WR_NVML_P2P_READ = 0, WR_NVML_P2P_WRITE = 1, WR_NVML_P2P_ATOMICS = 3, WR_NVML_P2P_OK = 0 };

static int wr_nvml_init(const wr_nvml* lib) { return lib->nvmlInit_v2(); }
static const char* wr_nvml_error(const wr_nvml* lib, int code) { return lib->nvmlErrorString(code); }

static int wr_nvml_status(const wr_nvml* lib, const char* from, const char* to, int capability, int* status) {
  void *a = NULL, *b = NULL;
  int code = lib->nvmlDeviceGetHandleByPciBusId_v2(from, &a);
  if (code == 0) code = lib->nvmlDeviceGetHandleByPciBusId_v2(to, &b);
  return code != 0 ? code : lib->nvmlDeviceGetP2PStatus(a, b, capability, status);
}
*/
import "C"

import (
	"fmt"
	"sync"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/dl"
)

const variable, soname = "WARPRAIL_LIBNVML", "libnvidia-ml.so.1"

// libraries maps a path to a function that loads and starts that library once. Starting is slow, so the
// library is never shut down.
var libraries sync.Map

func load() (*C.wr_nvml, error) {
	path := dl.Path(variable, soname)
	once, _ := libraries.LoadOrStore(path, sync.OnceValues(func() (*C.wr_nvml, error) {
		lib := new(C.wr_nvml)
		if _, err := dl.Load(path, lib, C.WR_NVML_NAMES); err != nil {
			return nil, fmt.Errorf("load NVML: %w: %w (it comes with the NVIDIA driver; set %s to its %s)", errs.ErrNotSupported, err, variable, soname)
		}
		return lib, check(lib, "start NVML", C.wr_nvml_init(lib))
	}))
	return once.(func() (*C.wr_nvml, error))()
}

func check(lib *C.wr_nvml, op string, code C.int) error {
	if code == 0 {
		return nil
	}
	return fmt.Errorf("%s: %s (%d)", op, C.GoString(C.wr_nvml_error(lib, code)), code)
}

// Link says whether the GPU at one PCI address can load from and store to the memory of that at another,
// and whether its atomics there are native.
func Link(from, to string) (access, atomics bool, err error) {
	lib, err := load()
	if err != nil {
		return false, false, err
	}
	cFrom, cTo := C.CString(from), C.CString(to)
	defer C.free(unsafe.Pointer(cFrom))
	defer C.free(unsafe.Pointer(cTo))
	var has [3]bool
	for i, capability := range [...]C.int{C.WR_NVML_P2P_READ, C.WR_NVML_P2P_WRITE, C.WR_NVML_P2P_ATOMICS} {
		var status C.int
		code := C.wr_nvml_status(lib, cFrom, cTo, capability, &status)
		if err := check(lib, "ask NVML about GPUs "+from+" and "+to, code); err != nil {
			return false, false, err
		}
		has[i] = status == C.WR_NVML_P2P_OK
	}
	access = has[0] && has[1]
	return access, access && has[2], nil
}
