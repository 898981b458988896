package conformance

import (
	"context"
	_ "embed"
	"fmt"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/testkit/hostkernel"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	"github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

var (
	//go:embed testdata/calls.cu
	callsSource string
	//go:embed testdata/kernel.cu
	kernelSource string
)

const kernelName = "perform_calls"

// TestKernelsOnTheStandIn has a thread of the CPU play the kernel's.
func TestKernelsOnTheStandIn(t *testing.T) {
	t.Parallel()
	compile := sync.OnceValues(func() (*hostkernel.Module, error) {
		return hostkernel.Compile("#define BUILT(PART) true\n" + callsSource + kernelSource)
	})
	for _, transport := range []string{"ipc", "reorder"} {
		t.Run(transport, func(t *testing.T) {
			t.Parallel()
			r := kernelRunner(kerneltest.OnStandIn(t, compile), transport)
			defer r.close(t)
			r.run(t, ordinaryCases(), shmem.Host, append(mixed(goAPI, kernelAPI), only(kernelAPI))...)
			r.run(t, ordinaryCases(), shmem.Device, only(goAPI))
			r.run(t, table, shmem.Device, append(mixed(goAPI, kernelAPI), only(kernelAPI))...)
		})
	}
}

// TestKernelsOnTheGPU needs the kernels of several PEs to run at once. Jobs are slow to start here, and
// on a GPU that other processes share each launch waits for a time slice. So the network gets only the
// device heap, and the cases that can share one job.
func TestKernelsOnTheGPU(t *testing.T) {
	m := kerneltest.OnGPU(t)
	kernels, err := compileParts(m.Device) // all before any kernel runs, since loading can wait for one
	testenv.Need(t, "nvrtc", err)
	m.Find = func(_ string, last any) (*gpu.Kernel, error) { return kernels[last.(part)], nil }
	t.Run("ipc", func(t *testing.T) {
		r := kernelRunner(m, "ipc")
		defer r.close(t)
		r.run(t, ordinaryCases(), shmem.Host, only(kernelAPI))
		r.run(t, table, shmem.Device, append(mixed(goAPI, kernelAPI), only(kernelAPI))...)
	})
	t.Run("reorder", func(t *testing.T) {
		r := kernelRunner(m, "reorder")
		defer r.close(t)
		r.run(t, ordinaryCases(), shmem.Device, only(kernelAPI), cast{kernelAPI, goAPI, kernelAPI})
	})
}

func compileParts(d *gpu.Device) (kernels [parts]*gpu.Kernel, err error) {
	var compiling errgroup.Group
	for i := range kernels {
		compiling.Go(func() error {
			module, err := d.Compile(fmt.Sprintf("#define BUILT(PART) (PART == %d)\n%s%s", i, callsSource, kernelSource))
			if err != nil {
				return err
			}
			kernels[i], err = module.Kernel(kernelName)
			return err
		})
	}
	err = compiling.Wait()
	return kernels, err
}

// kernelRunner runs jobs on a machine, over "ipc" or over the "reorder" network.
func kernelRunner(m *kerneltest.Machine, transport string) *runner {
	return &runner{start: func(timeout time.Duration) (*job, error) {
		cfg := m.Mapped()
		if transport == "reorder" {
			cfg = m.Hostile()
		}
		run := func(ctx context.Context, cfg shmemtest.Config, body func(pe *shmem.PE)) error {
			return m.Job(ctx, pes, cfg, body)
		}
		return startInProcess(run, cfg, timeout, func(host *goPE) interpreter { return newKernelPE(m, host) })
	}}
}

// part is one build of testdata/kernel.cu. It has one group of calls for one element type, and the
// calls that return nothing.
type part int32

const parts = 14

// partFor returns the part that has a call, and false for a call that every part of that type has.
func partFor(o op, e element) (p part, specific bool) {
	switch {
	case o < opG:
		return part(e), o >= opWait
	case o < opPut:
		return 6 + part(e), true
	case o < opLock:
		return 12, true
	}
	return 13, true
}

// nextLaunch returns how many of the calls, from the first on, one part can make.
func nextLaunch(calls []call, e element) (n int, chosen part) {
	chosen, settled := partFor(calls[0].Op, e)
	for n = 1; n < len(calls); n++ {
		needed, specific := partFor(calls[n].Op, e)
		if specific && settled && needed != chosen {
			break
		}
		if specific {
			chosen, settled = needed, true
		}
	}
	return n, chosen
}

// kernelPE is the interpreter for a PE whose calls come from kernels, or from Go.
type kernelPE struct {
	*goPE
	machine *kerneltest.Machine
	element element

	// These are in pinned memory, with their addresses for kernels.
	calls                       []call
	ending                      []ending // of length 1
	callsAt, endingAt, bufferAt uint64
}

func newKernelPE(m *kerneltest.Machine, host *goPE) *kernelPE {
	k := &kernelPE{goPE: host, machine: m}
	k.calls, k.callsAt = kerneltest.Pinned[call](m, maxBatch)
	k.ending, k.endingAt = kerneltest.Pinned[ending](m, 1)
	_, k.bufferAt = kerneltest.Pinned[uint64](m, maxElements)
	return k
}

func (k *kernelPE) allocate(e element, length int, memory shmem.Memory) error {
	k.element = e
	return k.goPE.allocate(e, length, memory)
}

func (k *kernelPE) perform(a api, calls []call) (failed int, err error) {
	if a == goAPI {
		return k.goPE.perform(a, calls)
	}
	for done := 0; done < len(calls); {
		n, chosen := nextLaunch(calls[done:], k.element)
		copy(k.calls, calls[done:][:n])
		k.ending[0] = ending{Status: -1} // in case the kernel's thread is ended early
		if err := k.launch(n, chosen); err != nil {
			return done, err
		}
		copy(calls[done:], k.calls[:n])
		if end := k.ending[0]; end.Status != 0 {
			return done + int(end.Failed), agreed(end.Status, k.pe.Acknowledge())
		}
		done += n
	}
	return 0, nil
}

func (k *kernelPE) launch(n int, chosen part) error {
	return shmemtest.Guarded(func(pe *shmem.PE) {
		k.machine.Start(kernelName, kerneltest.OneThread, pe.Context(), k.callsAt, int32(n), k.array, k.bufferAt, k.endingAt, chosen)()
	})(k.pe)
}
