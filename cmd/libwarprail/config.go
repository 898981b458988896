package main

// #include "calls.h"
import "C"

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"unsafe"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/errs"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// loadSettings reads the settings from C's environment. Go copied that when the process started, so it first
// brings the copy up to date.
func loadSettings(ignored ...string) (config.Settings, error) {
	now := map[string]string{}
	for entry := C.wr_environment(); entry != nil && *entry != nil; entry = (**C.char)(unsafe.Add(unsafe.Pointer(entry), unsafe.Sizeof(*entry))) {
		name, value, _ := strings.Cut(C.GoString(*entry), "=")
		if _, seen := now[name]; !seen && name != "" {
			now[name] = value
		}
	}
	for _, entry := range os.Environ() {
		name, _, _ := strings.Cut(entry, "=")
		if _, kept := now[name]; !kept {
			_ = os.Unsetenv(name) // it cannot fail
		}
	}
	for name, value := range now {
		if old, set := os.LookupEnv(name); !set || old != value {
			_ = os.Setenv(name, value) // it came from an environment, and so is valid
		}
	}
	return config.Load(ignored...)
}

func isSet(name string) bool { return strings.TrimSpace(os.Getenv(name)) != "" }

// symmetricSize reads a size that another library defines. It is 0 only if the variable is unset.
func symmetricSize(name string) (uint64, error) {
	if !isSet(name) {
		return 0, nil
	}
	size, err := config.ParseSize(os.Getenv(name))
	if err != nil {
		return 0, fmt.Errorf("%s: %w", name, err)
	}
	return max(size, 1), nil
}

func (p *process) config() (cfg core.Config, err error) {
	cfg.ReportSignal = "none"           // monitor catches it, in C
	if !isSet(config.EnvHostHeapSize) { // which core reads
		cfg.HostHeapSize, err = symmetricSize(config.EnvSymmetricSize)
		if err != nil {
			return cfg, err
		}
	}
	chosen, _ := config.ParseGPU(p.env.GPU) // Load has checked it
	if chosen == config.GPUNone && p.nvshmem {
		return cfg, fmt.Errorf("%w: NVSHMEM's calls need a GPU, and %s is none", errs.ErrNotSupported, config.EnvGPU)
	}
	if chosen == config.GPUNone {
		return cfg, nil
	}
	current, err := cudrv.Current()
	switch {
	case err != nil && p.nvshmem:
		return cfg, fmt.Errorf("NVSHMEM's calls need a GPU: %w", err)
	case err != nil: // opening tells a missing GPU from a broken one
		return cfg, nil
	case chosen == config.GPUAuto && (current >= 0 || p.nvshmem): // where the program's kernels run
		cfg.GPU = strconv.Itoa(max(current, 0))
	case current >= 0 && chosen != current:
		return cfg, fmt.Errorf("%w: %s is %d, and the program has chosen GPU %d", errs.ErrMismatch, config.EnvGPU, chosen, current)
	}
	if !isSet(config.EnvHeapSize) {
		_, err = symmetricSize(config.EnvDeviceSymmetricSize) // it is no cap, as in NVSHMEM
	}
	return cfg, err
}
