package versus

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/tool/bench"
)

// fakeHost is an installed tree whose warprail, and a PATH whose tools, are scripts that log their calls.
type fakeHost struct {
	t      *testing.T
	prefix string
}

func newFakeHost(t *testing.T) fakeHost {
	h := fakeHost{t, filepath.Join(t.TempDir(), "it's a prefix")}
	t.Setenv("PATH", filepath.Join(h.prefix, "bin")+":"+os.Getenv("PATH"))
	t.Setenv("LOG", filepath.Join(h.prefix, "log"))
	t.Setenv("NVSHMEM_HOME", h.prefix)
	for _, name := range []string{"CUDA_MPS_PIPE_DIRECTORY", "LD_LIBRARY_PATH", "NVSHMEM_SYMMETRIC_SIZE"} {
		t.Setenv(name, "")
	}
	// Rank 0 runs the command of --baseline, which is the last argument.
	h.script("bin/warprail", `[ "$WARPRAIL_RANK" = 0 ] || exit 0
		echo "warprail $* on $WARPRAIL_SIZE, MPS in $CUDA_MPS_PIPE_DIRECTORY"
		for last; do :; done
		sh -c "${last#--baseline=}"`)
	h.script("bin/nvidia-cuda-mps-control", `echo "mps $*$(cat) in $CUDA_MPS_PIPE_DIRECTORY"`)
	h.script("include/nvshmem.h", "")
	return h
}

func (h fakeHost) script(path, body string) {
	path = filepath.Join(h.prefix, path)
	if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o777), os.WriteFile(path, []byte("#!/bin/sh\nexec >>\"$LOG\"\n"+body), 0o777)); err != nil {
		h.t.Fatal(err)
	}
}

// run makes a comparison, and checks that the log has a line for each pattern, in that order.
func (h fakeHost) run(r Request, patterns ...string) error {
	h.t.Helper()
	temporary := h.t.TempDir()
	h.t.Setenv("TMPDIR", temporary)
	r.Command = filepath.Join(h.prefix, "bin", "warprail")
	failure := Run(h.t.Context(), r)
	log, _ := os.ReadFile(os.Getenv("LOG")) // there is none if nothing ran
	if want := "^" + strings.Join(append(patterns, "$"), "\n"); !regexp.MustCompile(want).Match(log) {
		h.t.Errorf("got %v, and the log\n%swant\n%s", failure, log, want)
	}
	if left, err := os.ReadDir(temporary); err != nil || len(left) > 0 {
		h.t.Errorf("left behind: %v, %v", left, err)
	}
	return failure
}

func TestNVSHMEMRunsUnderItsOwnMPSDaemon(t *testing.T) {
	h := newFakeHost(t)
	h.script("program", `echo "program $LD_LIBRARY_PATH $NVSHMEM_REMOTE_TRANSPORT $NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME, MPS in $CUDA_MPS_PIPE_DIRECTORY"`)
	h.script("bin/nvcc", `echo "nvcc $*"; test -f "$3" -a -f "${3%/*}/cases.h" && cp "$NVSHMEM_HOME/program" "$2"`)
	err := h.run(Request{Library: "NVSHMEM", Flags: []string{"--grids=2x32"}},
		`nvcc -o \S+ \S+/nvshmem.cu .* -rdc=true -I.*/include -L.*/lib -lnvshmem_device -l:libnvshmem_host.so.3`,
		`mps -d in /\S+`,
		`warprail bench ipc --initiator=kernel --memory=device --grids=1x512,\S+ --grids=2x32 --baseline=.* on 2, MPS in /\S+`,
		`program /.*/it's a prefix/lib none lo, MPS in /\S+`,
		`mps quit in /\S+`)
	if err != nil {
		t.Error(err)
	}
}

func TestAFailureStillStopsTheMPSDaemon(t *testing.T) {
	h := newFakeHost(t)
	h.script("libexec/warprail/nvshmem", "exit 7")
	if err := h.run(Request{Library: "nvshmem", Bench: "barrier"}, "mps -d .*", "warprail bench barrier .*", "mps quit .*"); err == nil {
		t.Error("the program's failure was not reported")
	}
}

func TestTheUsersMPSDaemonIsLeftAlone(t *testing.T) {
	h := newFakeHost(t)
	h.script("libexec/warprail/nvshmem", "")
	t.Setenv("CUDA_MPS_PIPE_DIRECTORY", "/theirs")
	if err := h.run(Request{Library: "nvshmem"}, "warprail bench ipc .* MPS in /theirs"); err != nil {
		t.Error(err)
	}
}

func TestMPIStaysOnLoopback(t *testing.T) {
	h := newFakeHost(t)
	h.script("libexec/warprail/mpi", "")
	h.script("bin/mpirun", `echo "mpirun $*"`)
	err := h.run(Request{Library: "openmpi", Bench: "AllToAll", PEs: 3, Transport: "Fabric:TCP"},
		`warprail bench alltoall --initiator=host --memory=host --transport=fabric:tcp --buffers=heap,private --baseline=.* on 3, .*`,
		`mpirun .*-n 3 --mca btl self,tcp --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo .*--bind-to none .*/libexec/warprail/mpi`)
	if err != nil {
		t.Error(err)
	}
}

func TestOpenSHMEMStaysOnLoopbackAndIsNamed(t *testing.T) {
	h := newFakeHost(t)
	h.script("libexec/warprail/openshmem", "")
	oshrun := "#!/bin/sh\n" + `[ "$1" != --version ] || exec echo "oshrun (OpenRTE) 4.9"
		echo "oshrun $* as $BASELINE_NAME over $UCX_TLS $UCX_NET_DEVICES" >>"$LOG"`
	if err := os.WriteFile(filepath.Join(h.prefix, "bin", "oshrun"), []byte(oshrun), 0o777); err != nil {
		t.Fatal(err)
	}
	err := h.run(Request{Library: "openmpi"}, "warprail bench ipc .*", `oshrun .* --mca oob_tcp_if_include lo .* as Open MPI 4.9 over self,sm lo`)
	if err != nil {
		t.Error(err)
	}
}

func TestWhatIsMissingIsNamed(t *testing.T) {
	h := newFakeHost(t)
	t.Setenv("PATH", "")
	t.Setenv("NVSHMEM_HOME", t.TempDir())
	for want, r := range map[string]Request{
		"set NVSHMEM_HOME":      {Library: "nvshmem"},
		"mpirun is not on PATH": {Library: "openmpi", Bench: "barrier"},
		"oshrun is not on PATH": {Library: "openmpi"},
	} {
		if err := h.run(r); !errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestHostCallsRunOnBothLibrariesUnderMPS(t *testing.T) {
	h := newFakeHost(t)
	t.Setenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", "")
	for _, path := range []string{"lib/libwarprail.so", "libexec/warprail/nvshmem_host", "libexec/warprail/nvshmem_host-warprail"} {
		h.script(path, "")
	}
	// Each run of a case takes 2 ms on warprail, and 4 ms on NVSHMEM.
	const launcher = `#!/bin/sh
		echo "$* at $CUDA_MPS_ACTIVE_THREAD_PERCENTAGE in $CUDA_MPS_PIPE_DIRECTORY" >>"$LOG"
		case "$*" in *-warprail*) ms=2 ;; *) ms=4 ;; esac
		for arg; do case $arg in *,*) echo "{\"name\": \"NVSHMEM\", \"seconds\": [${ms}e-3]}" ;; esac; done`
	command := filepath.Join(h.prefix, "bin", "warprail")
	if err := os.WriteFile(command, []byte(launcher), 0o777); err != nil {
		t.Fatal(err)
	}
	var got []string
	err := RunNVSHMEM(t.Context(), command, bench.Options{PEs: 4, Repeats: 1}, 1, func(r bench.Row) error {
		got = append(got, fmt.Sprintf("%s %d: %.0f, %s %.0f", r.Test, r.Bytes, r.Value, r.Baseline, r.BaselineValue))
		return nil
	})
	want := []string{"put-quiet 64: 1, NVSHMEM 2", "put-quiet 33554432: 10, NVSHMEM 20", "put-quiet-cold 33554432: 500, NVSHMEM 1000", "malloc-free 1048576: 4, NVSHMEM 8"}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("got %q, %v", got, err)
	}
	const launch, cases = `run -n 4 --transport ipc -- .*`, `( \S+){4} at 25 in /\S+\n`
	log, _ := os.ReadFile(os.Getenv("LOG"))
	if !regexp.MustCompile(`^mps -d .*\n` + launch + `-warprail` + cases + launch + `NVSHMEM_DISABLE_NCCL=1 .*/nvshmem_host` + cases + `mps quit`).Match(log) {
		t.Errorf("the runs were:\n%s", log)
	}
}
