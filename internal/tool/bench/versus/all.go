package versus

import (
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/tool/bench"
	"github.com/warprail/warprail/internal/tool/bench/versus/gorank"
	"github.com/warprail/warprail/internal/tool/bench/versus/sweep"
	"github.com/warprail/warprail/internal/tool/supervisor"
	"github.com/warprail/warprail/pkg/gpu"
)

// GoRankCommand is the subcommand of warprail bench versus that is one rank of the sweep's Go program.
const GoRankCommand = "go-rank"

// RunAll runs the sweep of every operation and interface, beside each library that is installed. command is
// the path of the warprail command. The report has what was measured, even if there is an error.
func RunAll(ctx context.Context, command string, o sweep.Options, emit func(bench.Row) error) (report sweep.Report, err error) {
	plan, err := sweep.NewPlan(o)
	if err != nil {
		return report, err
	}
	env, err := config.Load()
	if err != nil {
		return report, err
	}
	err = inWorkspace(command, func(w *workspace) (err error) {
		b := &sweepBuilder{workspace: w}
		b.gpus, b.noGPU = bench.UsableGPUs(env)
		report, err = plan.Run(ctx, b, bench.DescribeHost(env), emit)
		return err
	})
	return report, err
}

// RunGoRank is one rank of the sweep's Go program. Its arguments are a memory, and then those of every program.
func RunGoRank(ctx context.Context, args []string, stdout io.Writer) error {
	kernels, err := sources.ReadFile("programs/sweep/operands.h")
	if err != nil {
		return err
	}
	return gorank.Run(ctx, args, string(kernels), stdout)
}

// sweepBuilder builds and starts the sweep's programs on this host.
type sweepBuilder struct {
	*workspace
	gpus  []gpu.Info
	noGPU error // why gpus is empty
}

// Build implements sweep.Builder.
func (b *sweepBuilder) Build(ctx context.Context, program string) (sweep.Launcher, error) {
	switch program {
	case sweep.GoOnHost:
		return onHost(b.command, "bench", "versus", GoRankCommand, sweep.Host), nil
	case sweep.COnHost:
		return b.cOnHost(ctx)
	case sweep.OpenMPI:
		return b.openMPI(ctx)
	}
	if b.noGPU != nil {
		return nil, b.noGPU
	}
	if _, err := findMPS(); err != nil && !userHasMPS() {
		return nil, err
	}
	switch program {
	case sweep.GoOnDevice:
		_, _, err := gpu.NVRTCVersion() // its kernels fill and check the data
		return b.onGPU(nil, b.command, "bench", "versus", GoRankCommand, sweep.Device), err
	case sweep.COnDevice:
		return b.cudaOnWarprail(ctx, "nvshmem")
	case sweep.Plain:
		return b.cudaOnWarprail(ctx, "plain")
	case sweep.NVSHMEM:
		return b.nvshmem(ctx)
	case sweep.NCCL:
		return b.nccl(ctx)
	case sweep.PyTorch:
		return b.pyTorch(ctx)
	}
	return nil, fmt.Errorf("there is no program %q", program)
}

// Recover implements sweep.Builder. A client that ends with kernels running can leave an MPS server unusable.
func (b *sweepBuilder) Recover() error { return b.stopMPS() }

// onHost launches a command for each PE, with no GPU.
func onHost(command ...string) sweep.Launcher {
	return func(s sweep.Setup) (supervisor.Job, error) {
		env := []string{config.EnvTransport + "=" + s.Transport, config.EnvGPU + "=none"}
		return supervisor.Job{Size: s.PEs, Command: command, Env: env}, nil
	}
}

// onGPU launches a command for each PE under MPS, where the PEs of a GPU get equal shares of its SMs.
func (b *sweepBuilder) onGPU(settings []string, command ...string) sweep.Launcher {
	return func(s sweep.Setup) (supervisor.Job, error) {
		mps, err := b.startMPS()
		share := equalShare((s.PEs + len(b.gpus) - 1) / len(b.gpus))
		env := slices.Concat(mps, settings, []string{share, config.EnvTransport + "=" + s.Transport})
		return supervisor.Job{Size: s.PEs, Command: command, Env: env}, err
	}
}

// buildCUDA builds a file of programs/sweep on the library in home.
func (b *sweepBuilder) buildCUDA(ctx context.Context, name, source string, c compiler, home string) (string, error) {
	var capabilities []string
	for _, info := range b.gpus {
		capabilities = append(capabilities, info.Capability.String())
	}
	return b.buildCached(ctx, "sweep-"+name, "sweep/"+source+".cu", c, filepath.Join(home, "include"), strings.Join(capabilities, " "))
}

func (b *sweepBuilder) cOnHost(ctx context.Context) (sweep.Launcher, error) {
	library, err := b.libraryFlags()
	if err != nil {
		return nil, err
	}
	program, err := b.build(ctx, "sweep-shmem", "sweep/shmem.cc", gxx(append(library, "-O3", "-std=c++17")...))
	return onHost(program), err
}

func (b *sweepBuilder) openMPI(ctx context.Context) (sweep.Launcher, error) {
	mpirun, err := find("mpirun", installOpenMPI)
	if err != nil {
		return nil, err
	}
	program, err := b.build(ctx, "sweep-mpi", "sweep/mpi.cc", mpiCompiler)
	return func(s sweep.Setup) (supervisor.Job, error) {
		over, err := counterpartOf(s.Transport)
		return supervisor.Job{Size: 1, Command: over.mpiCommand(mpirun, s.PEs, program)}, err
	}, err
}

func (b *sweepBuilder) cudaOnWarprail(ctx context.Context, source string) (sweep.Launcher, error) {
	library, err := b.libraryFlags()
	if err != nil {
		return nil, err
	}
	program, err := b.buildCUDA(ctx, source+"-warprail", source, nvcc(library...), b.prefix)
	return b.onGPU([]string{"NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME=lo"}, program), err
}

func (b *sweepBuilder) nvshmem(ctx context.Context) (sweep.Launcher, error) {
	home, err := findNVIDIALibrary(ctx, "NVSHMEM")
	if err != nil {
		return nil, err
	}
	program, err := b.buildCUDA(ctx, "nvshmem", "nvshmem", nvshmemCompiler(home), home)
	return func(s sweep.Setup) (supervisor.Job, error) {
		settings := nvshmemSettings(home)
		if s.Variant != "" {
			settings = append(settings, fmt.Sprint("NVSHMEM_REDUCE_SCRATCH_SIZE=", sweep.LargeScratch), "NVSHMEM_MAX_TEAMS=8")
		}
		return b.onGPU(settings, program)(s)
	}, err
}

// nccl runs NCCL on loopback sockets.
func (b *sweepBuilder) nccl(ctx context.Context) (sweep.Launcher, error) {
	home, err := findNVIDIALibrary(ctx, "NCCL")
	if err != nil {
		return nil, err
	}
	program, err := b.buildCUDA(ctx, "nccl", "nccl", nvcc("-I"+filepath.Join(home, "include"), "-L"+filepath.Join(home, "lib"), "-l:libnccl.so.2"), home)
	return func(s sweep.Setup) (supervisor.Job, error) {
		settings := []string{libraryPath(home), "NCCL_NET=Socket", "NCCL_SOCKET_IFNAME=lo", "NCCL_P2P_DISABLE=1", "NCCL_SHM_DISABLE=1",
			"NCCL_NVLS_ENABLE=0", "NCCL_RAS_ENABLE=0", setting("NCCL_MAX_CTAS", "8")}
		if threads, sockets, given := strings.Cut(s.Variant, "x"); given {
			settings = append(settings, "NCCL_SOCKET_NTHREADS="+threads, "NCCL_NSOCKS_PERTHREAD="+sockets)
		}
		return b.onGPU(settings, program)(s)
	}, err
}

func (b *sweepBuilder) pyTorch(ctx context.Context) (sweep.Launcher, error) {
	// Importing it here would take seconds. A mere folder of that name has no origin.
	const probe = "import importlib.util, sys; sys.exit(not getattr(importlib.util.find_spec('torch'), 'origin', None))"
	if exec.CommandContext(ctx, "python3", "-c", probe).Run() != nil {
		return nil, fmt.Errorf("the comparison is %w: python3 has no PyTorch: install the Python package torch", errs.ErrNotSupported)
	}
	settings := []string{"TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES=1", "GLOO_SOCKET_IFNAME=lo", "OMP_NUM_THREADS=1"}
	return b.onGPU(settings, "python3", filepath.Join(b.folder, "programs", "sweep", "symm_mem.py")), nil
}
