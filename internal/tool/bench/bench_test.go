package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/sys/gdrcopy"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport/fabric"
	"github.com/warprail/warprail/pkg/gpu"
)

func needFabric(t *testing.T) {
	_, err := fabric.Version()
	testenv.Need(t, "fabric", err)
}

func needGPU(t *testing.T) {
	testenv.NeedAllMapped(t) // most of these tests name the transport ipc
	_, err := gpu.Devices()
	testenv.Need(t, "gpu", err)
	_, _, err = gpu.NVRTCVersion()
	testenv.Need(t, "nvrtc", err)
}

func collect(ctx context.Context, name string, o Options) (rows []Row, err error) {
	err = Run(ctx, name, o, func(r Row) error {
		rows = append(rows, r)
		return nil
	})
	return rows, err
}

// request is a short run, and the test, size and unit of each row that it gives.
type request struct {
	name string
	o    Options
	rows []string
}

// check runs a request twice: as it is, and with senders that send wrong data.
func (c request) check(t *testing.T, initiator, memory string) {
	t.Run(fmt.Sprintf("%s/%s/%s/%d", c.name, c.o.Test, memory, c.o.PEs), func(t *testing.T) {
		o := c.o
		o.Initiator, o.Memory, o.Repeats = initiator, memory, 1
		if o.Rails == "" {
			o.Rails = "1"
		}
		if o.Transport == "" {
			o.Transport = "fabric:tcp"
		}
		rows, err := collect(t.Context(), c.name, o)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, r := range rows {
			got = append(got, fmt.Sprint(r.Test, " ", r.Bytes, " ", r.Unit))
			sum := 0.0
			for _, part := range r.BaselineParts {
				sum += float64(part.Times) * part.Value
			}
			figures := r.Value > 0 && r.BaselineValue > 0 && r.Ratio == r.Value/r.BaselineValue && r.Count == o.Count
			labels := r.Bench == c.name && r.Initiator == initiator && r.Memory == memory && r.Baseline != "" && r.Verified
			if o.Transport == "ipc" {
				labels = labels && r.Transport == "ipc" && r.Path == "mapped" && r.Rails == 0 && !strings.HasPrefix(r.Baseline, "raw")
			} else if c.name != "queue" {
				labels = labels && r.Transport == o.Transport && fmt.Sprint(r.Rails) == o.Rails && r.Policy != "" && r.PEs == max(o.PEs, 2)
			}
			if initiator == "kernel" {
				labels = labels && r.GPU != "" && r.Grid != ""
				figures = figures && (c.name == "queue" || r.Test != testRoundTrip || r.Path == "mapped" || sum == r.BaselineValue)
			}
			if !figures || !labels {
				t.Errorf("bad row: %+v", r)
			}
		}
		if !slices.Equal(got, c.rows) {
			t.Errorf("got rows %q, want %q", got, c.rows)
		}
		o.skew = 1
		rows, err = collect(t.Context(), c.name, o)
		if !errors.Is(err, errCorrupt) || len(rows) != 0 {
			t.Errorf("wrong data gave %d rows and %v", len(rows), err)
		}
	})
}

var fabricRequests = []request{
	{"put", Options{Sizes: "13,300K", Count: 3}, []string{"bandwidth 13 GB/s", "bandwidth 307200 GB/s"}},
	{"rate", Options{Count: 500}, []string{"rate 8 M/s"}},
	{"pingpong", Options{Sizes: "8,13,64K", Count: 4}, []string{"round-trip 8 us", "round-trip 13 us", "round-trip 65536 us"}},
	{"pingpong", Options{PEs: 5, Sizes: "8", Count: 4}, []string{"round-trip 8 us"}},
	{"put", Options{Test: "blocking", Sizes: "13,300K", Count: 3}, []string{"blocking 13 GB/s", "blocking 307200 GB/s"}},
	{"pingpong", Options{Test: "under-gc", Sizes: "8", Count: 4}, []string{"under-gc 8 us"}},
}

var besideHost = []request{
	{"put", Options{Test: "beside-host", Sizes: "300K", Count: 3}, []string{"beside-host 307200 GB/s"}},
	{"pingpong", Options{Test: "beside-host", Sizes: "8", Count: 4}, []string{"beside-host 8 us"}},
}

func TestHostQueue(t *testing.T) {
	request{"queue", Options{Slots: 512, Count: 601}, []string{"model-drain 8 M/s", "model-round-trip 8 us"}}.check(t, "host", "host")
}

func TestHostInitiated(t *testing.T) {
	needFabric(t)
	for _, c := range fabricRequests {
		c.check(t, "host", "host")
	}
	request{"put", Options{Rails: "2", Policy: "split", Sizes: "1M", Count: 2}, []string{"bandwidth 1048576 GB/s"}}.check(t, "host", "host")
	request{"rate", Options{Transport: "fabric:shm", Pattern: "Contiguous", Count: 500}, []string{"rate 8 M/s"}}.check(t, "host", "host")
}

func TestHostInitiatedOnDevice(t *testing.T) {
	needFabric(t)
	needGPU(t)
	for _, c := range slices.Concat(fabricRequests[:3], oneSided) {
		c.check(t, "host", "device")
	}
}

func TestKernelQueue(t *testing.T) {
	needGPU(t)
	for _, placement := range config.Queues {
		t.Run(placement, func(t *testing.T) {
			if placement == config.QueueGDRCopy {
				_, err := gdrcopy.Probe()
				testenv.Need(t, "gdrcopy", err)
			}
			o := Options{Queue: placement, Slots: 512, Count: 5001, Grids: "3x50,full"}
			request{"queue", o, []string{"drain 8 M/s", "drain 8 M/s", "round-trip 8 us"}}.check(t, "kernel", "host")
		})
	}
}

func TestKernelQueueSaysWhyAPlacementIsLeftOut(t *testing.T) {
	needGPU(t)
	t.Setenv(config.EnvLibGDRAPI, t.TempDir())
	var notes strings.Builder
	o := Options{Count: 64, Repeats: 1, Grids: "1x32", Notes: &notes}
	rows, err := collect(t.Context(), "queue", o)
	if err != nil || len(rows) != 4 || rows[0].Queue != "pinned" || rows[3].Queue != "managed" || !strings.Contains(notes.String(), "install GDRCopy") {
		t.Errorf("got %+v, %v, and the notes %q", rows, err, &notes)
	}
	o.Queue = "GDRCopy"
	if _, err := collect(t.Context(), "queue", o); err == nil || !strings.Contains(err.Error(), "install GDRCopy") {
		t.Errorf("a named placement that is unavailable gave %v", err)
	}
}

func TestKernelInitiated(t *testing.T) {
	needFabric(t)
	needGPU(t)
	for _, c := range slices.Concat(fabricRequests, oneSided, besideHost) {
		c.check(t, "kernel", "host")
		c.check(t, "kernel", "device")
	}
}

func TestAutoWithoutGPU(t *testing.T) {
	t.Setenv(config.EnvGPU, "none")
	var notes strings.Builder
	rows, err := collect(t.Context(), " Queue\r", Options{Count: 8, Repeats: 1, Notes: &notes})
	if err != nil || rows[0].Initiator != "host" || !strings.Contains(notes.String(), "pinned, managed, gdrcopy queues, which need a GPU") {
		t.Errorf("got %+v, %v, and the notes %q", rows, err, &notes)
	}
}

func TestCancel(t *testing.T) {
	needFabric(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	rows := 0
	err := Run(ctx, "pingpong", Options{Initiator: "host", Sizes: "8,8", Count: 2, Repeats: 1}, func(Row) error {
		rows++
		cancel()
		return nil
	})
	if !errors.Is(err, context.Canceled) || rows != 1 {
		t.Errorf("got %d rows and %v", rows, err)
	}
}

func TestBadRequests(t *testing.T) {
	needFabric(t)
	t.Setenv(config.EnvGPU, "none")
	for _, c := range []struct {
		name string
		o    Options
		want string
	}{
		{"putt", Options{}, `unknown benchmark "putt"`},
		{"rate", Options{Test: "bandwidth"}, "--test is only for"},
		{"put", Options{Test: "beside-host", Initiator: "host"}, "needs a kernel"},
		{"pingpong", Options{Test: "beside-host", Sizes: "8"}, "needs a GPU"},
		{"put", Options{Baseline: "true"}, "only for the ipc"},
		{"ipc", Options{Transport: "fabric:tcp"}, "leave out --transport"},
		{"ipc", Options{Baseline: "true", PEs: 4}, "compares one pair"},
		{"ipc", Options{Test: "bandwidth"}, "use one of put-bandwidth"},
		{"ipc", Options{Grids: "fullx0"}, "threads is 0"},
		{"ipc", Options{Memory: "device"}, "needs a GPU"},
		{"atomic", Options{Sizes: "4"}, "8 bytes a call"},
		{"put", Options{PEs: 1}, "2 or more PEs"},
		{"put", Options{PEs: 65}, "use 1 to 64"},
		{"put", Options{Transport: "pigeon"}, `unknown transport "pigeon"`},
		{"put", Options{Memory: "disk"}, `unknown memory "disk"`},
		{"put", Options{Initiator: "nic"}, `unknown initiator "nic"`},
		{"put", Options{Sizes: "8,big"}, "big"},
		{"put", Options{Sizes: "0"}, "use 1 byte to 1G"},
		{"put", Options{Sizes: "1025M"}, "use 1 byte to 1G"},
		{"put", Options{Sizes: "16M", Count: 65}, "use 1 to 64"},
		{"put", Options{Count: -1}, "--count"},
		{"put", Options{Repeats: -1}, "--repeats"},
		{"put", Options{Pattern: "scattered"}, "only for the rate"},
		{"put", Options{Slots: 512}, "only for the queue"},
		{"put", Options{Sizes: "8", Memory: "device"}, "needs a GPU"},
		{"put", Options{Sizes: "8", Initiator: "kernel"}, "needs a GPU"},
		{"rate", Options{Sizes: "4K"}, "for other sizes use put"},
		{"rate", Options{Pattern: "zigzag"}, `unknown pattern "zigzag"`},
		{"pingpong", Options{Grids: "1x1"}, "leave out --grids"},
		{"queue", Options{Grids: "8"}, `unknown grid "8"`},
		{"queue", Options{Grids: "0x32"}, "blocks is 0"},
		{"queue", Options{Grids: "1x1025"}, "threads is 1025"},
		{"queue", Options{Grids: "full"}, "needs a GPU"},
		{"queue", Options{Grids: "full", Initiator: "host"}, "needs a kernel"},
		{"queue", Options{Queue: "pinned,fast"}, `unknown queue "fast"`},
		{"queue", Options{Queue: " Managed\r"}, "needs a GPU"},
		{"queue", Options{Queue: "pinned", Initiator: "host"}, "needs a kernel"},
		{"put", Options{Queue: "all", Sizes: "8"}, "needs a GPU"},
		{"put", Options{Queue: "pinned,fast"}, `unknown queue "fast"`},
		{"write", Options{Queue: "pinned"}, "leave out --queue"},
		{"queue", Options{Slots: 1000}, "a power of two"},
		{"queue", Options{Memory: "device"}, "leave out --memory"},
		{"queue", Options{Policy: "all"}, "uses no transport"},
		{"put", Options{Window: 4}, "only for the write and sendrecv"},
		{"write", Options{Transport: "fabric:tcp,pigeon"}, `unknown transport "pigeon"`},
		{"write", Options{Rails: "1,5"}, `bad rails "5"`},
		{"write", Options{Policy: "split,fast"}, `bad rail policy "fast"`},
		{"write", Options{Test: "speed"}, `unknown test "speed"`},
		{"write", Options{Window: 129}, "use 1 to 128"},
		{"write", Options{Initiator: "kernel"}, "use put or pingpong"},
		{"write", Options{Sizes: "8", Memory: "device"}, "device memory needs GPUDirect"},
		{"sendrecv", Options{Sizes: "8", Rails: "absent0"}, "absent0"},
	} {
		if rows, err := collect(t.Context(), c.name, c.o); err == nil || !strings.Contains(err.Error(), c.want) || len(rows) != 0 {
			t.Errorf("%s %+v: got %v, want %q", c.name, c.o, err, c.want)
		}
	}
}
