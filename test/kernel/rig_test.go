package kernel_test

import (
	_ "embed"
	"fmt"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/testkit/hostkernel"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/gpu"
)

// Every kernel test runs on the stand-in, with threads for lanes, and on a real GPU. Those named
// TestKernel also pass under a tool that runs one kernel at a time, slowly; those named
// TestConcurrentKernel need not.

var (
	//go:embed testdata/script.cu
	kernelScriptSource string
	//go:embed testdata/calls.cu
	kernelCallsSource string
	//go:embed testdata/commands.cu
	kernelCommandsSource string
	//go:embed testdata/words.cu
	kernelWordsSource string
	//go:embed testdata/crowd.cu
	kernelCrowdSource string

	kernelHostModule = sync.OnceValues(func() (*hostkernel.Module, error) {
		return hostkernel.Compile("#define BUILT(PART) true\n" + strings.Join([]string{
			kernelScriptSource, kernelCallsSource, kernelCommandsSource, kernelWordsSource, kernelCrowdSource,
		}, "#line 1\n"))
	})
	// kernelGPUModules are all loaded before any kernel runs, since loading can wait for one.
	kernelGPUModules = sync.OnceValues(func() (modules [kernelParts][]*gpu.Module, err error) {
		d, err := gpu.Open(0)
		if err != nil {
			return modules, err
		}
		var compiling errgroup.Group
		for part := range modules {
			sources := []string{kernelScriptSource, kernelWordsSource}
			if part == 0 {
				sources = append(sources, kernelCallsSource, kernelCommandsSource, kernelCrowdSource)
			}
			modules[part] = make([]*gpu.Module, len(sources))
			for i, source := range sources {
				compiling.Go(func() (err error) {
					modules[part][i], err = d.Compile(fmt.Sprintf("#define BUILT(PART) (PART == %d)\n#line 1\n%s", part, source))
					return err
				})
			}
		}
		err = compiling.Wait()
		return modules, err
	})
)

// kernelPart is the last argument of a kernel that is built in parts.
type kernelPart int32

func kernelFind(name string, last any) (kernel *gpu.Kernel, err error) {
	part, _ := last.(kernelPart)
	for _, module := range Must(kernelGPUModules())[part] {
		kernel, err = module.Kernel(name)
		if err == nil {
			break
		}
	}
	return kernel, err
}

// kernelParts is how many ways the slowest sources are split, to be compiled side by side.
const kernelParts = 4

// kernelMachine adds this suite's scripts to a machine.
type kernelMachine struct {
	*kerneltest.Machine
	fewCases bool
}

func kernelOnStandInWith(t *testing.T, compile func() (*hostkernel.Module, error)) *kernelMachine {
	return &kernelMachine{Machine: kerneltest.OnStandIn(t, compile)}
}

// kernelOnBareGPU leaves it to the caller to set Find.
func kernelOnBareGPU(t *testing.T) *kernelMachine {
	m := &kernelMachine{Machine: kerneltest.OnGPU(t)}
	kernelCompileAll()
	return m
}

// kernelCompileAll compiles the suite's modules side by side, since each takes up to half a minute. The tests that
// use a module report its error.
var kernelCompileAll = sync.OnceFunc(func() {
	var compiling sync.WaitGroup
	compiling.Go(func() { _, _ = kernelGPUModules() })
	compiling.Go(func() { _, _ = kernelCollectivesOnGPU() })
	compiling.Go(func() { _, _ = kernelFailuresOnGPU() })
	compiling.Go(func() { _, _ = pagesOnGPU() })
	compiling.Wait()
})

// kernelEach runs a test on the stand-in and on the GPU.
func kernelEach(t *testing.T, test func(t *testing.T, m *kernelMachine)) {
	t.Run("standin", func(t *testing.T) { test(t, kernelOnStandIn(t)) })
	t.Run("gpu", func(t *testing.T) { test(t, kernelOnGPU(t)) })
}

func kernelOnStandIn(t *testing.T) *kernelMachine {
	return kernelOnStandInWith(t, kernelHostModule)
}

func kernelOnGPU(t *testing.T) *kernelMachine {
	m := kernelOnBareGPU(t)
	_, err := kernelGPUModules()
	testenv.Need(t, "nvrtc", err)
	m.Find = kernelFind
	return m
}

// kernelEverywhere is kernelEach on the hostile network, with every PE mapped, and with pairs of PEs
// mapped. Only with three PEs or more do the pairs need the network.
func kernelEverywhere(t *testing.T, test func(t *testing.T, m *kernelMachine, cfg Config)) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		t.Run("reorder", func(t *testing.T) { test(t, m, m.Hostile()) })
		t.Run("ipc", func(t *testing.T) { test(t, m, m.Mapped()) })
		t.Run("pairs", func(t *testing.T) { test(t, m, Mixed(m.Hostile())) })
	})
}

// kernelNearAndFar is the same without the pairs, for tests of two PEs.
func kernelNearAndFar(t *testing.T, test func(t *testing.T, m *kernelMachine, cfg Config)) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		t.Run("reorder", func(t *testing.T) { test(t, m, m.Hostile()) })
		t.Run("ipc", func(t *testing.T) { test(t, m, m.Mapped()) })
	})
}
