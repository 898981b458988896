// Package inside gives the C library and the benchmarks the parts of a PE that pkg/shmem does not
// export. That package imports this one, so its types appear here as any.
package inside

import (
	"context"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
)

// Options say how to open a PE whose job has been joined.
type Options struct {
	Config  any // a shmem.Config
	Group   bootstrap.Group
	Started launcher.Job
	More    uint64 // bytes to add to the host heap
}

// PE is an open PE. Its host heap is a file.
type PE struct {
	Public  any // the *shmem.PE
	Engine  *proxy.Engine
	Memory  *device.Memory
	Self    *ipc.Self
	Near    []*ipc.Peer // by rank, nil for a PE that is not mapped; nil if none is
	Islands []int       // by rank; equal for PEs that all map each other
	Heaps   [2]Heap     // the user's parts, by shmem.Memory

	// View returns a *shmem.Array of n elements of that size, at an offset of a heap.
	View func(memory int, offset uint64, n int, size uint64) unsafe.Pointer
	// Team returns a *shmem.Team's circle, and its members' ranks in the job.
	Team func(team any) (*proxy.Circle, []int)
	// Claims are what a member says in a Barrier and in a Sync.
	Claims [2][4]uint64
	// Stalled logs a stall report, and has the other PEs log theirs.
	Stalled func(why string)
	// ReportLongWait has every PE log a stall report for a wait that has lasted for waited, if that is at
	// least after and there was none lately. It may be called as often as is convenient.
	ReportLongWait func(waited, after time.Duration)
	// Depart is Close, but leaves the memory to the end of the process.
	Depart func() error
}

// Heap is where a heap lies in this process.
type Heap struct{ Base, Size uint64 }

// Open is set by pkg/shmem. If it fails, it has left the group.
var Open func(ctx context.Context, o Options) (*PE, error)

// ProxyCPUs is set by pkg/shmem. It gives the CPU of each proxy thread of a *shmem.PE, or -1 for one
// that is not pinned.
var ProxyCPUs func(pe any) []int
