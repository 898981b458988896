// Package ctest builds the C library and programs that use it, and runs those as jobs. The library's
// tests are in test/c.
package ctest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// Root is the checkout, inside which every test runs.
func Root() string { return root() }

var root = sync.OnceValue(func() string {
	folder, _ := os.Getwd()
	for ; len(folder) > 1; folder = filepath.Dir(folder) {
		if _, err := os.Stat(filepath.Join(folder, "go.mod")); err == nil {
			return folder
		}
	}
	panic("run this test in its package's folder")
})

// Prebuilt is an installed tree whose library and command the tests take, on a host without Go.
// Elsewhere it is empty.
func Prebuilt() string { return os.Getenv("WARPRAIL_TEST_PREFIX") }

// LibraryFolder holds libwarprail.so once a test has called Build.
func LibraryFolder() string {
	if Prebuilt() != "" {
		return filepath.Join(Prebuilt(), "lib")
	}
	return filepath.Join(Root(), "build", "lib")
}

// Command is the path of warprail, once a test has called Build.
func Command() string {
	if Prebuilt() != "" {
		return filepath.Join(Prebuilt(), "bin", "warprail")
	}
	return filepath.Join(Root(), "build", "ctest", "warprail")
}

var built = sync.OnceValue(func() error {
	if Prebuilt() != "" {
		return nil
	}
	const script = `mkdir -p "$0" && exec 9>"$0/lock" && flock 9 && scripts/build-library && go build -buildvcs=false -o "$0/" ./cmd/warprail`
	build := exec.Command("bash", "-c", script, filepath.Dir(Command()))
	build.Dir = Root()
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("build the library: %w\n%s", err, out)
	}
	return nil
})

// Build builds the library and the command, once for each test binary.
func Build(t testing.TB) {
	t.Helper()
	if err := built(); err != nil {
		t.Fatal(err)
	}
}

// Compile makes a program with that compiler from sources and flags, against the checkout's headers
// and library. Warnings are errors.
func Compile(t testing.TB, compiler string, args ...string) (program string) {
	t.Helper()
	return compile(t, compiler, []string{"-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"}, args)
}

// CompileCUDA is Compile with nvcc, as C++17 and with the static CUDA runtime. It needs no GPU, and
// skips the test without nvcc.
func CompileCUDA(t testing.TB, args ...string) (program string) {
	t.Helper()
	return compile(t, cudatest.NVCC(t), []string{"-ccbin", cudatest.CXX(t), "-std=c++17", "-arch=" + Arch(),
		"-cudart=static", "-Werror", "all-warnings", "-Xcompiler", "-O1,-Wall,-Wextra,-Werror"}, args)
}

// ObjectCompiler returns a function that compiles one file with nvcc, for CompileCUDA to link into a program or a
// shared library, and returns what nvcc printed. Any goroutine may call that function.
func ObjectCompiler(t testing.TB) func(source, object string, flags ...string) (string, error) {
	t.Helper()
	nvcc := cudatest.NVCC(t)
	common := []string{"-c", "-ccbin", cudatest.CXX(t), "-std=c++17", "-arch=" + Arch(), "-Werror", "all-warnings",
		"-Xcompiler", "-fPIC,-Wall,-Wextra,-Werror", "-I" + filepath.Join(Root(), "c", "include"), "-I" + filepath.Join(Root(), "cuda", "include")}
	return func(source, object string, flags ...string) (string, error) {
		out, err := exec.Command(nvcc, slices.Concat(common, flags, []string{"-o", object, source})...).CombinedOutput()
		if err != nil {
			err = fmt.Errorf("%s: %w\n%s", filepath.Base(source), err, out)
		}
		return string(out), err
	}
}

// UnlessRun gives nvcc's flags for kernels that this host cannot run, and so need no optimising.
func UnlessRun() []string {
	if _, err := cudrv.Describe(0); err != nil {
		return []string{"--Ofast-compile=max"}
	}
	return nil
}

// CompileMPI is Compile with an MPI's compiler, which belongs to that feature of testenv.
func CompileMPI(t testing.TB, feature, compiler string, args ...string) (program string) {
	t.Helper()
	if out, err := exec.Command(compiler, "-E", "-include", "mpi.h", "-o", "/dev/null", "-xc", "/dev/null").CombinedOutput(); err != nil {
		testenv.Need(t, feature, fmt.Errorf("%w: no mpi.h: %w: %s", errs.ErrNotSupported, err, out))
	}
	return Compile(t, compiler, args...)
}

func compile(t testing.TB, compiler string, flags, args []string) (program string) {
	t.Helper()
	Build(t)
	program = filepath.Join(t.TempDir(), "program")
	args = slices.Concat(flags,
		[]string{"-o", program, "-I" + filepath.Join(Root(), "c", "include"), "-I" + filepath.Join(Root(), "cuda", "include")}, args,
		[]string{"-L" + LibraryFolder(), "-Xlinker", "-rpath=" + LibraryFolder(), "-lwarprail", "-lm"})
	if out, err := exec.Command(compiler, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", compiler, err, out)
	}
	return program
}

// Arch is the architecture for nvcc: that of this host's GPUs, if it has any.
func Arch() string {
	if _, err := cudrv.Describe(0); err != nil {
		return "sm_90"
	}
	return "native"
}

// NeedGPU skips the rest of a test on a host without a GPU. Run gives PEs one only with a setting of
// WARPRAIL_GPU.
func NeedGPU(t testing.TB) {
	t.Helper()
	_, err := cudrv.Describe(0)
	testenv.Need(t, "gpu", err)
}

// Result is how a job ended.
type Result struct {
	Status         int
	Stdout, Stderr string
}

// Run starts a program as that many host PEs under warprail run, with further NAME=VALUE settings.
func Run(t testing.TB, pes int, settings []string, command ...string) Result {
	t.Helper()
	return Exec(t, settings, append([]string{Command(), "run", "-n", strconv.Itoa(pes), "--"}, command...)...)
}

// Exec runs any command with the settings of Run. The test fails if it takes over two minutes.
func Exec(t testing.TB, settings []string, command ...string) Result {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Env = testenv.WithTransport(append(append(os.Environ(), "WARPRAIL_GPU=none", "WARPRAIL_TIMEOUT=1m"), settings...))
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, 10*time.Second
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Run(); ctx.Err() != nil || err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatalf("%q: %v\n%s%s", command, errors.Join(err, ctx.Err()), &stdout, &stderr)
	}
	return Result{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

// Succeeded fails the test unless the job ended with status 0 and nothing on standard error.
func (r Result) Succeeded(t testing.TB) {
	t.Helper()
	if r.Status != 0 || r.Stderr != "" {
		t.Fatalf("status %d\n%s%s", r.Status, r.Stdout, r.Stderr)
	}
}
