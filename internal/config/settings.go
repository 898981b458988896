// Package config defines warprail's environment variables, and reads them.
package config

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/warprail/warprail/internal/config/logs"
)

// Limits.
const (
	MaxPEs  = 4096      // PEs in a job
	MaxHeap = 512 << 30 // bytes in a heap
)

// The variables' names.
const (
	EnvTransport    = "WARPRAIL_TRANSPORT"
	EnvHeapSize     = "WARPRAIL_HEAP_SIZE"
	EnvHostHeapSize = "WARPRAIL_HOST_HEAP_SIZE"
	EnvTimeout      = "WARPRAIL_TIMEOUT"
	EnvMaxSMs       = "WARPRAIL_MAX_SMS"
	EnvPeerTimeout  = "WARPRAIL_PEER_TIMEOUT"
	EnvReportSignal = "WARPRAIL_REPORT_SIGNAL"
	EnvReportAfter  = "WARPRAIL_REPORT_AFTER"
	EnvLibPMIx      = "WARPRAIL_LIBPMIX"
	EnvGPU          = "WARPRAIL_GPU"
	EnvSpin         = "WARPRAIL_SPIN"
	EnvLog          = "WARPRAIL_LOG"
	EnvInterface    = "WARPRAIL_INTERFACE"
	EnvIDInterface  = "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME"
	EnvRails        = "WARPRAIL_RAILS"
	EnvRailPolicy   = "WARPRAIL_RAIL_POLICY"
	EnvProxyCPU     = "WARPRAIL_PROXY_CPU"
	EnvGPUDirect    = "WARPRAIL_GPUDIRECT"
	EnvQueue        = "WARPRAIL_QUEUE"
	EnvLibGDRAPI    = "WARPRAIL_LIBGDRAPI"
	EnvRank         = "WARPRAIL_RANK"
	EnvSize         = "WARPRAIL_SIZE"
	EnvRendezvous   = "WARPRAIL_RENDEZVOUS"
	EnvToken        = "WARPRAIL_TOKEN"
	EnvTestLink     = "WARPRAIL_TEST_LINK"

	EnvSymmetricSize       = "SHMEM_SYMMETRIC_SIZE"
	EnvDeviceSymmetricSize = "NVSHMEM_SYMMETRIC_SIZE"
)

// Settings holds the environment's values, and the defaults of what it leaves out.
type Settings struct {
	Transport    string        // not yet parsed
	HeapSize     uint64        // a cap on the device heap of a PE with a GPU, else on the host heap; 0 for none
	HostHeapSize uint64        // a cap on the host heap; 0 for none
	Timeout      time.Duration // NoTimeout, which is negative, when turned off
	PeerTimeout  time.Duration // likewise
	ReportAfter  time.Duration // likewise
	ReportSignal string        // valid for ParseReportSignal
	GPU          string        // valid for ParseGPU
	Spin         bool
	Log          logs.Levels // LogOff for silence
	Interface    string
	Rails        string // valid for ParseRails
	RailPolicy   string // one of the Policy constants
	ProxyCPU     string // lower-cased, and valid for ParseProxyCPU
	MaxSMs       int    // zero for auto
	GPUDirect    string // auto, on or off
	Queue        string // one of Queues

	// Launched says that all of JobVariables were set. Otherwise this is rank 0 of a job of one,
	// unless another launcher is at work, for which Rendezvous may still be set.
	Launched   bool
	Rank, Size int
	Rendezvous Rendezvous
}

// Rendezvous is what a process needs to reach rank 0 of its job, and to be admitted.
type Rendezvous struct {
	Address string // host:port
	Token   string // the job's secret
}

// Variable describes one environment variable.
type Variable struct {
	Name    string
	Default string // as a user would write it; empty if there is none
	Meaning string

	store func(*Settings, string) error // nil if the code that needs the variable reads it
}

// Variables is the one table of every variable that warprail reads, but for the fallbacks in nic.go.
var Variables = slices.Concat(generalVariables, nicRows())

var generalVariables = []Variable{
	{EnvTransport, "auto", "How PEs reach each other",
		func(s *Settings, v string) error { s.Transport = v; return nil }},
	{EnvHeapSize, "", "Cap on the device heap of a PE with a GPU, else on the host heap",
		func(s *Settings, v string) (err error) { s.HeapSize, err = parseHeapSize(v); return err }},
	{EnvHostHeapSize, "", "Cap on the host heap",
		func(s *Settings, v string) (err error) { s.HostHeapSize, err = parseHeapSize(v); return err }},
	{EnvTimeout, "10m", "Longest time for one wait",
		func(s *Settings, v string) (err error) { s.Timeout, err = ParseTimeout(v); return err }},
	{EnvPeerTimeout, "1m", "How long a peer may be silent before it is taken for lost",
		func(s *Settings, v string) (err error) { s.PeerTimeout, err = ParseTimeout(v); return err }},
	{EnvReportSignal, "USR2", "The signal that asks for a stall report",
		func(s *Settings, v string) error { s.ReportSignal = v; _, err := ParseReportSignal(v); return err }},
	{EnvGPU, "auto", "The PE's GPU",
		func(s *Settings, v string) error { s.GPU = v; _, err := ParseGPU(v); return err }},
	{EnvMaxSMs, "auto", "The most SMs that one collective takes",
		func(s *Settings, v string) (err error) { s.MaxSMs, err = parseMaxSMs(v); return err }},
	{EnvSpin, "off", "Whether an idle proxy keeps polling at full speed",
		func(s *Settings, v string) (err error) { s.Spin, err = parseSwitch(v); return err }},
	{EnvLog, "warn", "Least severe level logged to stderr",
		func(s *Settings, v string) (err error) { s.Log, err = parseLevels(v); return err }},
	{EnvInterface, "", "Network interface that a job across hosts binds",
		func(s *Settings, v string) error { s.Interface = v; return nil }},
	{EnvIDInterface, "", "Network interfaces for a job that starts from a unique id", nil},
	{EnvRails, "auto", "The NICs that a PE uses",
		func(s *Settings, v string) error { s.Rails = v; _, _, err := ParseRails(v); return err }},
	{EnvRailPolicy, PolicyAuto, "How transfers are spread over the rails",
		func(s *Settings, v string) (err error) { s.RailPolicy, err = ParseRailPolicy(v); return err }},
	{EnvProxyCPU, "auto", "The CPU that a PE's proxy runs on",
		func(s *Settings, v string) error { s.ProxyCPU = fold(v); _, _, err := ParseProxyCPU(v); return err }},
	{EnvGPUDirect, "auto", "Whether NICs reach the device heap directly",
		func(s *Settings, v string) (err error) { s.GPUDirect, err = ParseGPUDirect(v); return err }},
	{EnvQueue, QueuePinned, "Where the command ring's slots live",
		func(s *Settings, v string) (err error) { s.Queue, err = ParseQueue(v); return err }},

	{EnvSymmetricSize, "", "Cap on a C program's host heap", nil},
	{EnvDeviceSymmetricSize, "", "Accepted as in NVSHMEM, where it is no cap", nil},
	{EnvReportAfter, "10m", "How long a C program's wait lasts before the stall report is logged",
		func(s *Settings, v string) (err error) { s.ReportAfter, err = ParseTimeout(v); return err }},

	{EnvRank, "", "This process's rank, from 0",
		func(s *Settings, v string) (err error) { s.Rank, err = parseInt(v, 0, MaxPEs-1); return err }},
	{EnvSize, "", "Number of PEs in the job",
		func(s *Settings, v string) (err error) { s.Size, err = parseInt(v, 1, MaxPEs); return err }},
	{EnvRendezvous, "", "Address at which rank 0 listens",
		func(s *Settings, v string) error { s.Rendezvous.Address = v; return CheckRendezvous(v) }},
	{EnvToken, "", "Secret that the job's processes share",
		func(s *Settings, v string) error { s.Rendezvous.Token = v; return nil }},

	{"WARPRAIL_LIBFABRIC", "", "Path of the libfabric library", nil},
	{"WARPRAIL_LIBIBVERBS", "", "Path of the libibverbs library", nil},
	{"WARPRAIL_LIBEFA", "", "Path of the libefa library", nil},
	{"WARPRAIL_LIBMLX5", "", "Path of the libmlx5 library", nil},
	{"WARPRAIL_LIBHWLOC", "", "Path of the hwloc library", nil},
	{"WARPRAIL_LIBCUDA", "", "Path of the CUDA driver library", nil},
	{"WARPRAIL_LIBNVML", "", "Path of the NVML library", nil},
	{EnvLibGDRAPI, "", "Path of the GDRCopy library", nil},
	{EnvLibPMIx, "", "Path of the PMIx library", nil},
	{"WARPRAIL_NVRTC", "", "Path of the NVRTC library", nil},
	{"WARPRAIL_CACHE_DIR", "", "Folder for compiled kernels", nil},
	{"WARPRAIL_TEST_REQUIRE", "", "Features whose absence fails a test instead of skipping it", nil},
	{"WARPRAIL_TEST_PREFIX", "", "Installed tree that the C library's tests use instead of building one", nil},
	{"WARPRAIL_TEST_SEED", "1", "Seed of the test suites' random choices", nil},
	{EnvTestLink, "", "Link by which PEs on one GPU pass for PEs on different ones",
		func(_ *Settings, v string) error { _, err := ParseTestLink(v); return err }},
}

// JobVariables are those that warprail run sets. If the rank or the size is set, all four must be.
var JobVariables = []string{EnvRank, EnvSize, EnvRendezvous, EnvToken}

// Load reads the environment and reports every bad value. A blank variable counts as unset.
// So do those named in overridden, which the caller replaces and so need not be valid.
func Load(overridden ...string) (Settings, error) {
	s := Settings{Size: 1}
	var problems []error
	var missing []string
	for _, v := range Variables {
		value := strings.TrimSpace(os.Getenv(v.Name))
		if value == "" || slices.Contains(overridden, v.Name) {
			value = v.Default
		}
		if value == "" && slices.Contains(JobVariables, v.Name) {
			missing = append(missing, v.Name)
		}
		if value == "" || v.store == nil {
			continue
		}
		if err := v.store(&s, value); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", v.Name, err))
		}
	}
	s.Launched = !slices.Contains(missing, EnvRank) || !slices.Contains(missing, EnvSize)
	if s.Launched && len(missing) > 0 {
		problems = append(problems, fmt.Errorf("missing %s: to join a job set all of %s, or start it with warprail run",
			strings.Join(missing, " and "), strings.Join(JobVariables, ", ")))
	}
	if len(problems) > 0 {
		return Settings{}, errors.Join(problems...)
	}
	if s.Rank >= s.Size {
		return Settings{}, fmt.Errorf("%s is %d, but with %s=%d ranks end at %d", EnvRank, s.Rank, EnvSize, s.Size, s.Size-1)
	}
	return s, nil
}

// Logger returns a logger that writes to stderr at the levels in s.Log.
func (s Settings) Logger() *slog.Logger {
	return logs.New(os.Stderr, s.Log)
}
