package device_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/nvmltest"
)

func TestLinkToAHiddenGPUComesFromNVML(t *testing.T) {
	const marker = "LINK_TEST_MOCKED"
	if os.Getenv(marker) == "" {
		cudatest.Rerun(t, "^"+t.Name()+"$", marker+"=1", "WARPRAIL_LIBCUDA="+cudatest.MockDriver(t))
		return
	}
	gpu, err := device.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	full := device.Link{Access: true, Atomics: true}
	t.Setenv("WARPRAIL_LIBNVML", filepath.Join(t.TempDir(), "absent.so"))
	for _, visible := range []string{gpu.PCI(), "0000:a1:00.0"} {
		if got := gpu.Link(visible); got != full {
			t.Errorf("to the visible GPU %s, with no NVML: %+v", visible, got)
		}
	}
	got := gpu.Link(nvmltest.NVLink)
	if !got.Access || got.Atomics || got.Doubt == nil || !strings.Contains(got.Doubt.Error(), "not visible to this process, and load NVML") {
		t.Errorf("to a hidden GPU, with no NVML: %+v", got)
	}
	nvmltest.Use(t)
	for hidden, want := range map[string]device.Link{nvmltest.NVLink: full, nvmltest.PCIe: {Access: true}, nvmltest.Apart: {}} {
		if got := gpu.Link(hidden); got != want {
			t.Errorf("to %s: %+v, want %+v", hidden, got, want)
		}
	}
}
