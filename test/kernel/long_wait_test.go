package kernel_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestConcurrentKernelWaitIsTheLongestWait(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		m.Run(t, 1, m.Config, func(pe *shmem.PE) {
			words := AllocPair[uint64](t, pe, 1)
			Expect(Core(pe).Engine().Diag.LongestWait() == 0, "a wait was found before there was one")
			script := m.play(pe, m.widest(), []kernelStep{kernelWaitFor(kerneltest.Address(words[shmem.Host], 0), 1)})
			Eventually(func() string { return fmt.Sprint("seen: ", Core(pe).Engine().Diag.LongestWait() > 50*time.Millisecond) }, "seen: true")
			Check(words[shmem.Host].P(0, 0, 1))
			script.verify()
			Expect(Core(pe).Engine().Diag.LongestWait() == 0, "a wait was found after it had ended")
		})
	})
}
