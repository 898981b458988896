package sweep

import (
	"context"

	"github.com/warprail/warprail/internal/tool/supervisor"
)

// The programs that measure warprail.
const (
	GoOnHost   = "Go, host memory"
	COnHost    = "C, host memory"
	GoOnDevice = "Go, device memory"
	COnDevice  = "C and CUDA, device memory"
)

// The programs that measure the peers, by their names in --peers.
const (
	NVSHMEM = "nvshmem"
	NCCL    = "nccl"
	PyTorch = "pytorch"
	OpenMPI = "openmpi"
	Plain   = "plain" // a kernel that is the floor of a mapped all-reduce
)

// Own is the peer that stands for another of warprail's calls. The peer C stands for the same call from C.
const Own = "own"

// Ours begins the name of a baseline that is no other library's.
const Ours = "warprail"

var (
	ownPrograms = []string{COnDevice, GoOnDevice, COnHost, GoOnHost}
	allPeers    = []string{NVSHMEM, NCCL, PyTorch, Plain, OpenMPI, C, Own}
)

// Setup is what one launch of a program is for.
type Setup struct {
	Transport string
	PEs       int
	Variant   string // for NCCL, one of --nccl-sockets; for NVSHMEM, not empty if it needs LargeScratch
}

// Launcher returns the job that runs a program. The sweep appends the arguments, and takes the output.
type Launcher func(Setup) (supervisor.Job, error)

// Builder makes the programs ready.
type Builder interface {
	// Build is called for several programs at once. If something that a program needs is not installed,
	// the error is ErrNotSupported.
	Build(ctx context.Context, program string) (Launcher, error)
	// Recover undoes what a job that crashed or hung may have done to the host.
	Recover() error
}

// programOf returns the program that measures one of warprail's cases.
func programOf(c Case) string {
	switch {
	case c.Memory == Host && c.Interface == Go:
		return GoOnHost
	case c.Memory == Host:
		return COnHost
	case c.Interface == Go:
		return GoOnDevice
	}
	return COnDevice
}

// NVSHMEM's reduce-scatter aborts unless its source fits in half of a scratch memory that every possible
// team has. So long ones run in a launch of their own, and the longest not at all.
const (
	defaultScratch = 512 << 10
	LargeScratch   = 64 << 20
)

// variant is one of a program's settings, with the cases that it runs.
type variant struct {
	setting string // as in Setup
	label   string // follows the library's name
	cases   []Case
}

// variants divides a program's cases among its settings. Where several run a case, the fastest counts.
func (p *Plan) variants(program string, cases []Case) (all []variant) {
	switch program {
	case NCCL:
		for _, sockets := range p.ncclSockets {
			all = append(all, variant{sockets, ", " + sockets + " sockets", cases})
		}
		return all
	case NVSHMEM:
		all = []variant{{}, {setting: "scratch", label: ", large scratch"}}
		for _, c := range cases {
			v := &all[0]
			if c.Test == ReduceScatter && c.Bytes > defaultScratch/2 {
				v = &all[1]
			}
			v.cases = append(v.cases, c)
		}
		return all
	}
	return []variant{{cases: cases}}
}
