package versus

import (
	"context"
	"fmt"
	"os/exec"
	"runtime"
	"strconv"
	"strings"

	"github.com/warprail/warprail/internal/tool/bench"
)

const installOpenMPI = "install Open MPI with its headers (Debian: openmpi-bin and libopenmpi-dev)"

// counterpart is what Open MPI uses in place of one of warprail's transports.
type counterpart struct {
	transport, path string // warprail's, as a row gives them
	btl, ucx        string
}

var sharedMemory = counterpart{"ipc", "mapped", "vader", "sm"}

func counterpartOf(transport string) (counterpart, error) {
	switch plain(transport) {
	case "", "auto", "ipc":
		return sharedMemory, nil
	case "fabric:tcp":
		return counterpart{"fabric:tcp", "network", "tcp", "tcp"}, nil
	}
	return counterpart{}, fmt.Errorf("the comparison with Open MPI takes one transport, ipc or fabric:tcp, and not %.80q", transport)
}

// launchFlags are those of mpirun and oshrun that choose the transport, and keep it on loopback.
func (c counterpart) launchFlags(pes int) []string {
	return []string{"--allow-run-as-root", "-n", strconv.Itoa(pes), "--mca", "btl", "self," + c.btl,
		"--mca", "btl_tcp_if_include", "lo", "--mca", "oob_tcp_if_include", "lo"}
}

// mpiCommand runs a program on ranks that are not bound to cores, and yield only if there are too few.
func (c counterpart) mpiCommand(mpirun string, ranks int, program string) []string {
	yield := "0"
	if ranks > runtime.NumCPU() {
		yield = "1"
	}
	command := append([]string{mpirun}, c.launchFlags(ranks)...)
	return append(command, "--oversubscribe", "--bind-to", "none", "--mca", "mpi_yield_when_idle", yield, "--mca", "pml", "ob1", program)
}

// mpi compares the host's collectives with MPI's. Neither side is bound to cores.
func (w *workspace) mpi(ctx context.Context, r Request) (c comparison, err error) {
	over, err := counterpartOf(r.Transport)
	if err != nil {
		return c, err
	}
	mpirun, err := find("mpirun", installOpenMPI)
	if err != nil {
		return c, err
	}
	program, err := w.build(ctx, "mpi", "mpi.cc", mpiCompiler)
	if err != nil {
		return c, err
	}
	c.baseline = over.mpiCommand(mpirun, r.PEs, program)
	c.flags = []string{"--initiator=host", "--memory=host", "--transport=" + over.transport}
	if r.Bench != "barrier" {
		c.flags = append(c.flags, "--buffers=heap,private") // MPI's operands are ordinary memory
	}
	return c, nil
}

// openSHMEM compares the host's calls on a mapped peer with those of Open MPI's OpenSHMEM.
func (w *workspace) openSHMEM(ctx context.Context, _ Request) (comparison, error) {
	command, err := w.openSHMEMCommand(ctx, sharedMemory, setting("SHMEM_SYMMETRIC_HEAP_SIZE", "640M"))
	return comparison{baseline: command, flags: []string{"--initiator=host", "--memory=host"}}, err
}

// openSHMEMCommand builds openshmem.cc on Open MPI, and returns the command that runs it on 2 PEs.
// Its heap is UCX's, which its peers can map.
func (w *workspace) openSHMEMCommand(ctx context.Context, over counterpart, heapSize string) ([]string, error) {
	oshrun, err := find("oshrun", installOpenMPI)
	if err != nil {
		return nil, err
	}
	banner, err := exec.CommandContext(ctx, oshrun, "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("oshrun --version: %w", err)
	}
	line, _, _ := strings.Cut(string(banner), "\n")
	version := line[strings.LastIndex(line, " ")+1:]
	program, err := w.build(ctx, "openshmem", "openshmem.cc", compiler{"oshc++", installOpenMPI, []string{"-O2", "-DOMPI_SKIP_MPICXX"}})
	if err != nil {
		return nil, err
	}
	command := []string{"env", "BASELINE_NAME=Open MPI " + version, heapSize, "UCX_TLS=self," + over.ucx, "UCX_NET_DEVICES=lo", oshrun}
	command = append(command, over.launchFlags(2)...)
	return append(command, "--mca", "memory", "^patcher", "--mca", "sshmem", "ucx", program), nil
}

// RunOpenSHMEM builds one OpenSHMEM program against libwarprail and against Open MPI, and times the two by
// turns. Each launcher places its processes as it does by default. command is the path of the warprail
// command, which must be in an installed tree.
func RunOpenSHMEM(ctx context.Context, command string, o bench.Options, turns int, emit func(bench.Row) error) error {
	over, err := counterpartOf(o.Transport)
	if err != nil {
		return err
	}
	return runPair(ctx, command, bench.OpenSHMEMProgram, o, turns, emit, func(w *workspace, pair *bench.ProgramPair) error {
		library, err := w.libraryFlags()
		if err != nil {
			return err
		}
		const heapSize, limit = "SHMEM_SYMMETRIC_SIZE=256M", "120"
		theirs, err := w.openSHMEMCommand(ctx, over, heapSize)
		if err != nil {
			return err
		}
		ours, err := w.build(ctx, "openshmem-warprail", "openshmem.cc", gxx(append(library, "-O2")...))
		if err != nil {
			return err
		}
		pair.Transport, pair.Path, pair.PEs = over.transport, over.path, 2
		pair.Ours = []string{"timeout", limit, "env", "WARPRAIL_GPU=none", command, "run", "-n", "2", "--transport", over.transport, "--", ours}
		pair.Theirs = append([]string{"timeout", limit}, theirs...)
		return nil
	})
}
