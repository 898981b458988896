package shmem

import (
	"log/slog"
	"time"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/pkg/gpu"
)

// Config sets up a PE. A zero field takes its environment variable's value, and then the default.
type Config struct {
	// Transport is "auto", which maps the PEs of this host and reaches the rest over the best network,
	// "ipc", "fabric[:provider]" or "verbs[:device]" (WARPRAIL_TRANSPORT). A named one is used for
	// every peer, or fails.
	Transport string
	// Rails is "auto" for the NICs nearest to the GPU, a count, or devices separated by commas
	// (WARPRAIL_RAILS).
	Rails string
	// RailPolicy is "auto", "single", "round-robin" or "split" (WARPRAIL_RAIL_POLICY).
	RailPolicy string
	// GPUDirect is "auto", which stages the device heap if the NIC cannot reach it, "on", which fails
	// then, or "off" (WARPRAIL_GPUDIRECT).
	GPUDirect string
	// Queue is where the command ring lies: "pinned", "managed" or "gdrcopy" (WARPRAIL_QUEUE).
	Queue string
	// ProxyCPU is "auto" for a core near the GPU if there are cores to spare, "none", or a list such as
	// "4-7,12", from which PEs take by local rank (WARPRAIL_PROXY_CPU).
	ProxyCPU string
	// HeapSize caps the device heap of a PE with a GPU, and else the host heap, at that many bytes
	// (WARPRAIL_HEAP_SIZE). It is the same on every PE. With no cap a heap grows as far as the machine allows.
	HeapSize uint64
	// HostHeapSize caps the host heap (WARPRAIL_HOST_HEAP_SIZE).
	HostHeapSize uint64
	// Timeout bounds each wait, in kernels too (WARPRAIL_TIMEOUT; 10 minutes). Negative means none.
	Timeout time.Duration
	// PeerTimeout is how long a peer may be silent, as when it is paused or cut off, before it is taken
	// for lost (WARPRAIL_PEER_TIMEOUT; 1 minute). Negative means for ever.
	PeerTimeout time.Duration
	// ReportSignal is the signal that asks for a stall report: "USR1", "USR2" or "none"
	// (WARPRAIL_REPORT_SIGNAL; USR2).
	ReportSignal string
	// GPU is "none", an ordinal, or "auto", which shares out the host's GPUs by local rank if it has
	// any (WARPRAIL_GPU).
	GPU string
	// MaxSMs caps the SMs that one collective takes (WARPRAIL_MAX_SMS; 64, or this PE's share of a GPU that several
	// PEs use). The least of all PEs' caps holds for the job.
	MaxSMs int
	// Spin keeps an idle proxy polling at full speed (WARPRAIL_SPIN).
	Spin bool
	// Interface is the name or address of the network interface for a job across hosts
	// (WARPRAIL_INTERFACE; the one that leads to the rendezvous).
	Interface string
	// NICs lists the RDMA NICs that may be chosen, as NCCL_IB_HCA does: "mlx5", "=mlx5_0:1,mlx5_1:1" or
	// "^mlx5_2" (WARPRAIL_IB_HCA; all). For this field and the next four, NVSHMEM's and NCCL's variables stand in
	// while warprail's is unset.
	NICs string
	// TrafficClass is that of the verbs transport's RoCE packets, from 0 to 255 (WARPRAIL_IB_TC).
	TrafficClass int
	// ServiceLevel is that of the verbs transport's queue pairs, from 0 to 15 (WARPRAIL_IB_SL).
	ServiceLevel int
	// PartitionKey is an index into the port's table of keys, or from 0x8000 up a key (WARPRAIL_IB_PKEY).
	PartitionKey int
	// QueuePairs is how many queue pairs the writes to one peer rotate over, up to 16 (WARPRAIL_IB_QPS; 1).
	QueuePairs int
	// Logger takes the PE's messages. Without one they go to stderr, at the level in WARPRAIL_LOG.
	// Its handler runs on a goroutine of its own, and may block or call the PE.
	Logger *slog.Logger
}

// options has each PE open its GPU as a *gpu.Device too, for PE.GPU.
var options = core.Options{OpenGPU: func(ordinal int) (any, error) { return gpu.Open(ordinal) }}
