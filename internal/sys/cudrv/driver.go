// Package cudrv binds the CUDA driver API. The driver is loaded at first use, from libcuda.so.1 or
// the file that WARPRAIL_LIBCUDA names, and building needs no toolkit.
//
// Every call makes its GPU's primary context current and restores the thread before it returns, so
// callers need not lock a thread. Calls may be concurrent, except with the Close of what they use.
package cudrv

/*
#cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
#include "shim.h"
*/
import "C"

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/dl"
)

// Driver versions, as 1000*major + 10*minor.
const (
	oldestDriver       = 12030
	oldestModuleDriver = 12040 // the first to list a module's functions and their parameters
)

// Error is a failed driver call.
type Error struct {
	Op   string // what was being done
	Code int    // the CUresult
}

// Error gives the operation and the driver's words for the code.
func (e *Error) Error() string {
	code := C.int(e.Code)
	if code == C.WR_CUDA_ERROR_CONTEXT_IS_DESTROYED {
		return fmt.Sprintf("%s: %v", e.Op, ErrReset)
	}
	return fmt.Sprintf("%s: %s (%s, %d)", e.Op,
		C.GoString(C.wr_cu_error_text(code)), C.GoString(C.wr_cu_error_name(code)), e.Code)
}

// Is matches CUDA_ERROR_NOT_SUPPORTED with ErrNotSupported, and a destroyed context with ErrReset.
func (e *Error) Is(target error) bool {
	return target == errs.ErrNotSupported && e.Code == C.WR_CUDA_ERROR_NOT_SUPPORTED ||
		target == ErrReset && e.Code == C.WR_CUDA_ERROR_CONTEXT_IS_DESTROYED
}

func check(op string, code C.int) error {
	if code == 0 {
		return nil
	}
	return &Error{Op: op, Code: int(code)}
}

// ready interprets the result of a stream or event query.
func ready(op string, code C.int) (bool, error) {
	if code == C.WR_CUDA_ERROR_NOT_READY {
		return false, nil
	}
	return code == 0, check(op, code)
}

// ShareQueues limits this process to its share of the GPU's hardware queues, if it is one of that many
// processes on a host with MPS, which draw on one pool. It has no effect once CUDA has started.
func ShareQueues(processes int) { C.wr_cu_queues_in_job(C.int(processes)) }

// load returns the driver's version.
var load = sync.OnceValues(func() (int, error) {
	version, err := bind(dl.Path("WARPRAIL_LIBCUDA", "libcuda.so.1"))
	if err != nil {
		return 0, fmt.Errorf("load the CUDA driver: %w: %w (install the NVIDIA driver, or set WARPRAIL_LIBCUDA to its libcuda.so.1)",
			errs.ErrNotSupported, err)
	}
	return version, nil
})

// bind loads the driver, checks its version and fills the symbol table. The symbols come from
// cuGetProcAddress, which gives each in the ABI that driver.h declares.
func bind(path string) (int, error) {
	lib, err := dl.Open(path)
	if err != nil {
		return 0, err
	}
	var version C.int
	getVersion, err := lib.Symbol("cuDriverGetVersion")
	if err != nil || C.wr_cu_version(C.wr_driver_version_fn(getVersion), &version) != 0 {
		return 0, fmt.Errorf("%s is a stub or not a CUDA driver", path)
	}
	getProcAddress, err := lib.Symbol("cuGetProcAddress_v2")
	if err != nil || version < oldestDriver {
		return 0, fmt.Errorf("%s is for CUDA %d.%d, and %d.%d or later is needed",
			path, version/1000, version%1000/10, oldestDriver/1000, oldestDriver%1000/10)
	}
	if missing := C.wr_cu_bind(C.wr_proc_address_fn(getProcAddress), version); missing != nil {
		return 0, fmt.Errorf("%s lacks %s", path, C.GoString(missing))
	}
	return int(version), nil
}

// initialize tells a machine without a GPU, which is ErrNotSupported, from one whose driver is broken.
var initialize = sync.OnceValues(func() (int, error) {
	if _, err := load(); err != nil {
		return 0, err
	}
	var n C.int
	code := C.wr_cu_init(&n)
	if code == 0 && n > 0 {
		return int(n), nil
	}
	why := "the CUDA driver lists none"
	if code != 0 {
		why = check("start the CUDA driver", code).Error()
	}
	if visible, ok := os.LookupEnv("CUDA_VISIBLE_DEVICES"); ok {
		why += fmt.Sprintf("; CUDA_VISIBLE_DEVICES is %q", visible)
	}
	if code == 0 || code == C.WR_CUDA_ERROR_NO_DEVICE || code == C.WR_CUDA_ERROR_STUB_LIBRARY {
		return 0, fmt.Errorf("find a GPU: %w: %s", errs.ErrNotSupported, why)
	}
	return 0, fmt.Errorf("%s; %s", why, initRemedy(code))
})

// initRemedy says what to do about a result of cuInit.
func initRemedy(code C.int) string {
	switch {
	case code == C.WR_CUDA_ERROR_INVALID_DEVICE:
		return "name each GPU at most once in CUDA_VISIBLE_DEVICES"
	case code == C.WR_CUDA_ERROR_SYSTEM_NOT_READY:
		return "start the nvidia-fabricmanager service, of the driver's version, which a host with NVSwitches needs"
	case code == C.WR_CUDA_ERROR_SYSTEM_DRIVER_MISMATCH:
		return "libcuda.so.1 and the kernel module differ in version: reboot after a driver upgrade, or load the library that matches"
	case code == C.WR_CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE:
		return "take the cuda-compat folder off the loader's path, or upgrade the driver"
	case code >= C.WR_CUDA_ERROR_MPS_CONNECTION_FAILED && code <= C.WR_CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED:
		return "see that the MPS daemon of CUDA_MPS_PIPE_DIRECTORY runs for this user, and has room for another client"
	}
	return "see that nvidia-smi works and that /dev/nvidia-uvm can be opened, and read the kernel log"
}

// Version returns the newest CUDA version that the driver supports. It needs no GPU.
func Version() (major, minor int, err error) {
	v, err := load()
	return v / 1000, v % 1000 / 10, err
}

// PointerTest returns a C function, bool(uint64_t), that reports whether an address is GPU memory that
// the CPU cannot use. It is nil without a driver. Neither starts CUDA.
func PointerTest() unsafe.Pointer {
	if _, err := load(); err != nil {
		return nil
	}
	return unsafe.Pointer(C.wr_cu_pointer_test())
}

// Count returns the number of visible GPUs. With no driver or no GPU it returns ErrNotSupported. A
// driver that cannot start gives another error, with the remedy.
func Count() (int, error) { return initialize() }

// Properties describes a GPU.
type Properties struct {
	Name         string
	PCI          string // domain:bus:device.function in lower case, as in sysfs
	Memory       uint64 // bytes
	SMs          int
	Major, Minor int // compute capability
	SharedLimit  int // the most shared memory that a block can have, in bytes
}

// Describe returns a GPU's properties without making a context on it.
func Describe(ordinal int) (Properties, error) {
	n, err := Count()
	if err != nil {
		return Properties{}, err
	}
	if ordinal < 0 || ordinal >= n {
		return Properties{}, fmt.Errorf("GPU %d: %w: the visible GPUs are 0 to %d", ordinal, errs.ErrOutOfRange, n-1)
	}
	var info C.wr_device_info
	if err := check(fmt.Sprintf("describe GPU %d", ordinal), C.wr_cu_describe(C.int(ordinal), &info)); err != nil {
		return Properties{}, err
	}
	return Properties{
		Name:        C.GoString(&info.name[0]),
		PCI:         strings.ToLower(C.GoString(&info.pci[0])),
		Memory:      uint64(info.memory),
		SMs:         int(info.sms),
		Major:       int(info.major),
		Minor:       int(info.minor),
		SharedLimit: int(info.shared_limit),
	}, nil
}

// first returns the address of b's bytes, which for an empty slice must not be read.
func first(b []byte) *C.uint8_t { return (*C.uint8_t)(unsafe.SliceData(b)) }
