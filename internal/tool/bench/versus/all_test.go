package versus

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/nvrtc"
	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/tool/bench"
	"github.com/warprail/warprail/internal/tool/bench/versus/sweep"
	"github.com/warprail/warprail/internal/transport/fabric"
	"github.com/warprail/warprail/pkg/gpu"
)

// installedTree returns the command of a tree that has the checkout's library and headers.
func installedTree(t *testing.T) (command string) {
	ctest.Build(t)
	prefix := t.TempDir()
	command = filepath.Join(prefix, "bin", "warprail")
	program, err := os.ReadFile(ctest.Command())
	if err := errors.Join(err, os.Mkdir(filepath.Dir(command), 0o777), os.WriteFile(command, program, 0o777),
		os.Symlink(ctest.LibraryFolder(), filepath.Join(prefix, "lib")),
		os.CopyFS(filepath.Join(prefix, "include"), os.DirFS(filepath.Join(ctest.Root(), "c", "include"))),
		os.CopyFS(filepath.Join(prefix, "include"), os.DirFS(filepath.Join(ctest.Root(), "cuda", "include")))); err != nil {
		t.Fatal(err)
	}
	return command
}

func TestAllComparesGoAndCWithOpenMPI(t *testing.T) {
	if out, err := exec.Command("mpic++", "-E", "-include", "mpi.h", "-o", "/dev/null", "-xc++", "/dev/null").CombinedOutput(); err != nil {
		testenv.Need(t, "mpirun", fmt.Errorf("%w: no mpi.h: %w: %s", errs.ErrNotSupported, err, out))
	}
	_, err := fabric.Version()
	testenv.Need(t, "fabric", err)
	command := installedTree(t)
	compare := func(flags string, want map[string]int) ctest.Result {
		run := ctest.Exec(t, nil, append([]string{command}, strings.Fields("bench versus all --sizes 100004 --repeats 1 --time 1us --json "+flags)...)...)
		got := map[string]int{} // rows, by baseline
		for line := range strings.Lines(run.Stdout) {
			var r bench.Row
			if err := json.Unmarshal([]byte(line), &r); err != nil || (r.Baseline != "") != (r.Ratio > 0) {
				t.Errorf("%v in %s", err, line)
			}
			got[regexp.MustCompile(` v\d[^,]*`).ReplaceAllString(r.Baseline, "")]++
		}
		if run.Status != 0 || !maps.Equal(got, want) {
			t.Fatalf("status %d with the rows %v\n%s", run.Status, got, run.Stderr)
		}
		return run
	}
	// Two transports. Go and C both have 14 of these cases, and C has no baseline in 11 of them.
	compare("--pes 2 --test "+strings.Join(sweep.Tests[slices.Index(sweep.Tests, sweep.Send):], ","),
		map[string]int{"Open MPI, MPI_Ssend": 2 * 2, "warprail from C": 2 * 14, "warprail scattered-p": 2 * 2, "warprail strided-put": 2 * 4, "": 2 * 11})
	// Two transports and two interfaces, with five collectives on both kinds of buffers, the barrier and the round trip.
	run := compare("--pes 3", map[string]int{"Open MPI": 2 * 2 * 12, "warprail from C": 2 * 12})
	for _, peer := range []string{sweep.NVSHMEM, sweep.NCCL, sweep.PyTorch, sweep.Plain} {
		if !strings.Contains(run.Stderr, "left out: "+peer+": a GPU is not supported") {
			t.Errorf("nothing is said of %s in\n%s", peer, run.Stderr)
		}
	}
	rows := filepath.Join(t.TempDir(), "rows")
	if err := os.WriteFile(rows, []byte(run.Stdout), 0o666); err != nil {
		t.Fatal(err)
	}
	if plot := ctest.Exec(t, nil, command, "plot", rows, "-o", "-"); !strings.Contains(plot.Stdout, "alltoall: ipc, host memory; beside Open MPI") {
		t.Errorf("the plot lacks a panel: %s", plot.Stderr)
	}
}

func TestTheProgramsCatchALibraryThatDoesNothing(t *testing.T) {
	program, folder := ctest.Compile(t, "g++", "-std=c++17", "testdata/idle.cc"), t.TempDir()
	if err := os.WriteFile(filepath.Join(folder, "shared"), make([]byte, 3*sweep.SlotSize), 0o600); err != nil {
		t.Fatal(err)
	}
	command := []string{program, folder, "0.001", "9", "barrier,c,private,0"}
	for _, test := range sweep.Tests[1:] {
		if test != sweep.G { // it changes no memory, and its caller checks what it fetches
			command = append(command, test+",c,private,24")
		}
	}
	run := ctest.Run(t, 3, nil, command...)
	run.Succeeded(t)
	if strings.Count(run.Stdout, "left the barrier") != 1 || strings.Count(run.Stdout, "wrong data") != len(sweep.Tests)-2 {
		t.Errorf("it printed\n%s", run.Stdout)
	}
}

func TestTheSweepsKernelsCompile(t *testing.T) {
	t.Run("nvrtc", func(t *testing.T) {
		lib, err := nvrtc.Load(nvrtc.Target{})
		testenv.Need(t, "nvrtc", err)
		source, err := sources.ReadFile("programs/sweep/operands.h")
		if err != nil {
			t.Fatal(err)
		}
		if _, log, err := lib.Compile(nvrtc.Program{Name: "operands.cu", Source: string(source), Arch: "sm_90"}); err != nil || log != "" {
			t.Errorf("%v\n%s", err, log)
		}
	})
	for _, source := range []string{"nvshmem.cu", "plain.cu"} {
		t.Run(source, func(t *testing.T) {
			ctest.CompileCUDA(t, "--Ofast-compile=max", filepath.Join("programs", "sweep", source))
		})
	}
}

// withFakeGPU gives a builder on a host whose compiler makes empty programs.
func withFakeGPU(t *testing.T, use func(fakeHost, *sweepBuilder)) {
	h := newFakeHost(t)
	t.Setenv("WARPRAIL_CACHE_DIR", t.TempDir())
	t.Setenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "")
	t.Setenv("NCCL_HOME", h.prefix)
	h.script("bin/nvcc", `[ "$1" = --version ] || { echo compiled; install /dev/null "$2"; }`)
	for _, path := range []string{"bin/python3", "include/nccl.h", "lib/libwarprail.so"} {
		h.script(path, "")
	}
	err := inWorkspace(filepath.Join(h.prefix, "bin", "warprail"), func(w *workspace) error {
		use(h, &sweepBuilder{workspace: w, gpus: []gpu.Info{{}}})
		return nil
	})
	if err != nil {
		t.Error(err)
	}
}

func TestThePeersShareOneGPUAndStayOnLoopback(t *testing.T) {
	withFakeGPU(t, func(_ fakeHost, b *sweepBuilder) {
		for program, want := range map[string][]string{
			sweep.COnDevice: {"WARPRAIL_TRANSPORT=fabric:tcp", "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=lo"},
			sweep.NVSHMEM:   {"NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=lo", "NVSHMEM_REMOTE_TRANSPORT=none", "NVSHMEM_REDUCE_SCRATCH_SIZE=67108864"},
			sweep.NCCL:      {"NCCL_SOCKET_IFNAME=lo", "NCCL_SOCKET_NTHREADS=4", "NCCL_NSOCKS_PERTHREAD=2"},
			sweep.PyTorch:   {"GLOO_SOCKET_IFNAME=lo"},
		} {
			launcher, err := b.Build(t.Context(), program)
			if err != nil {
				t.Fatal(err)
			}
			job, err := launcher(sweep.Setup{Transport: "fabric:tcp", PEs: 3, Variant: "4x2"})
			if err != nil {
				t.Fatal(err)
			}
			for _, setting := range slices.Concat(want, b.mps.env, []string{"CUDA_MPS_ACTIVE_THREAD_PERCENTAGE=33"}) {
				if job.Size != 3 || !slices.Contains(job.Env, setting) {
					t.Errorf("%s lacks %s: %+v", program, setting, job)
				}
			}
		}
	})
}

func TestAProgramIsCompiledAgainOnlyAfterAChange(t *testing.T) {
	withFakeGPU(t, func(h fakeHost, b *sweepBuilder) {
		for i, step := range []struct {
			change   func()
			compiled int
		}{
			{func() {}, 1},
			{func() {}, 1},
			{func() { h.script("include/nvshmem.h", "a new version") }, 2},
			{func() { b.gpus[0].Capability.Major = 10 }, 3},
		} {
			step.change()
			_, err := b.Build(t.Context(), sweep.COnDevice)
			log, _ := os.ReadFile(os.Getenv("LOG")) // there is none if nothing ran
			if err != nil || strings.Count(string(log), "compiled") != step.compiled {
				t.Fatalf("step %d: got %v, and the log\n%s", i, err, log)
			}
		}
	})
}
