package nvml

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/testkit/nvmltest"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

func TestLink(t *testing.T) {
	nvmltest.Use(t)
	for to, want := range map[string][2]bool{
		nvmltest.NVLink: {true, true}, nvmltest.PCIe: {true, false}, nvmltest.ReadOnly: {}, nvmltest.Apart: {},
	} {
		if access, atomics, err := Link("0000:a0:00.0", to); err != nil || [2]bool{access, atomics} != want {
			t.Errorf("to %s: access %v, atomics %v, error %v; want %v", to, access, atomics, err, want)
		}
	}
	if _, _, err := Link(nvmltest.NVLink, "0000:01:00.0"); err == nil || !strings.Contains(err.Error(), "0000:01:00.0: Not Found (6)") {
		t.Errorf("to an absent GPU: %v", err)
	}
}

func TestUnusableLibrary(t *testing.T) {
	t.Setenv(variable, filepath.Join(t.TempDir(), "absent.so"))
	if _, _, err := Link(nvmltest.NVLink, nvmltest.PCIe); !errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), variable) {
		t.Errorf("a missing library: %v", err)
	}
	nvmltest.Use(t)
	t.Setenv("STANDIN_NVML_INIT", "9")
	if _, _, err := Link(nvmltest.NVLink, nvmltest.PCIe); err == nil || !strings.Contains(err.Error(), "start NVML: Stand-in Error (9)") {
		t.Errorf("a library that cannot start: %v", err)
	}
}

// With one GPU this shows only that the real library has the calls, and knows the GPU by CUDA's address.
func TestGPUIsKnownToNVML(t *testing.T) {
	n, err := cudrv.Count()
	testenv.Need(t, "gpu", err)
	first, err := cudrv.Describe(0)
	last, lastErr := cudrv.Describe(n - 1)
	if err := errors.Join(err, lastErr); err != nil {
		t.Fatal(err)
	}
	access, atomics, err := Link(first.PCI, last.PCI)
	t.Logf("from %s to %s: access %v, atomics %v, error %v", first.PCI, last.PCI, access, atomics, err)
	if errors.Is(err, errs.ErrNotSupported) {
		testenv.Need(t, "nvml", err)
	}
	if err != nil && (n > 1 || !strings.HasPrefix(err.Error(), "ask NVML") || strings.HasSuffix(err.Error(), "(6)")) {
		t.Error(err) // only a GPU's link to itself may be refused
	}
}
