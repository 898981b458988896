//go:build !nofabric

package fabric_test

import (
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/testkit/rlimittest"
	"github.com/warprail/warprail/internal/transport/fabric"
)

func TestOpenNamesTheDescriptorLimit(t *testing.T) {
	eachProvider(t, func(t *testing.T, provider string) {
		if !rlimittest.Isolated(t) {
			return
		}
		rlimittest.Set(t, unix.RLIMIT_NOFILE, 64)
		rlimittest.UseUpDescriptors(t)
		_, err := fabric.Open(fabric.Config{Provider: provider})
		rlimittest.WantText(t, err, "open-file limit is 64", "ulimit -n")
	})
}

func TestShmNamesTheFileSizeLimit(t *testing.T) {
	need(t, "shm")
	if !rlimittest.Isolated(t) {
		return
	}
	rlimittest.Set(t, unix.RLIMIT_FSIZE, 1<<20)
	_, err := fabric.Open(fabric.Config{Provider: "shm"})
	rlimittest.WantText(t, err, "shared memory", "file-size limit is 1024 KiB", "ulimit -f")
}
