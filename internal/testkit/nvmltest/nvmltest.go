// Package nvmltest builds a stand-in for NVML.
package nvmltest

import (
	_ "embed"
	"path/filepath"
	"testing"

	"github.com/warprail/warprail/internal/testkit/cxx"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// The stand-in's GPUs, named for how any other GPU reaches them. It also has those of the mock driver,
// which are like NVLink.
const (
	NVLink   = "0000:b0:00.0"
	PCIe     = "0000:b1:00.0" // without atomics
	ReadOnly = "0000:b2:00.0"
	Apart    = "0000:b3:00.0"
)

//go:embed testdata/standin.cc
var source string

// Use builds the stand-in, and has the rest of the test load it in place of NVML. If STANDIN_NVML_INIT is
// set, the library fails to start with that code.
func Use(t testing.TB) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "libnvidia-ml-standin.so")
	testenv.Need(t, "g++", cxx.BuildLibrary(t.Context(), path, source))
	t.Setenv("WARPRAIL_LIBNVML", path)
}
