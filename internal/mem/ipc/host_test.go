package ipc

import (
	"os"
	"regexp"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/device"
)

// sharedHugePages returns how much of this process's shared memory is mapped in huge pages.
func sharedHugePages(t *testing.T) string {
	text, err := os.ReadFile("/proc/self/smaps_rollup")
	if err != nil {
		t.Fatal(err)
	}
	return string(regexp.MustCompile(`ShmemPmdMapped: *(.*)`).FindSubmatch(text)[1])
}

func TestSharedHeapGetsHugePagesForANIC(t *testing.T) {
	const size = 8 << 20
	memory, err := device.NewMemory(nil, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := memory.Close(); err != nil {
			t.Error(err)
		}
	})
	s, err := New(memory, Range{Reserve: 2 * size, Size: 2*size + device.Granule}, Range{}, true)
	if err != nil {
		t.Fatal(err)
	}
	s.InsistOnHugePages()
	if err := s.Back(t.Context(), Segment{Size: size}); err != nil {
		t.Fatal(err)
	}
	if got := sharedHugePages(t); got != "8192 kB" {
		// A second try tells a kernel that cannot from a heap that did not ask.
		clear(s.Host.Bytes[:size])
		if err := unix.Madvise(s.Host.Bytes[:size], unix.MADV_COLLAPSE); err != nil {
			t.Skipf("this kernel makes no huge pages of shared memory now: %v", err)
		}
		t.Errorf("%s of the heap is in huge pages", got)
	}
}
