package bench

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
)

func TestTransfers(t *testing.T) {
	needFabric(t)
	for _, name := range []string{"write", "sendrecv"} {
		for _, c := range []request{
			{name, Options{Test: "Round-Trip", Sizes: "13,300K", Count: 3}, []string{"round-trip 13 us", "round-trip 307200 us"}},
			{name, Options{Test: "bandwidth", Sizes: "13,20K", Count: 11, Window: 2}, []string{"bandwidth 13 GB/s", "bandwidth 20480 GB/s"}},
			{name, Options{Transport: "fabric:shm", PEs: 5, Sizes: "8K", Count: 2}, []string{"round-trip 8192 us", "bandwidth 8192 GB/s"}},
		} {
			c.check(t, "host", "host")
		}
	}
}

func TestEverySetupHasItsBaseline(t *testing.T) {
	needFabric(t)
	t.Setenv(config.EnvGPU, "none")
	for _, name := range []string{"write", "sendrecv"} {
		var notes strings.Builder
		rows, err := collect(t.Context(), name, Options{Transport: "fabric:tcp, FABRIC:shm", Rails: "1, 2", Policy: "round-robin,split",
			Test: "bandwidth", Sizes: "1M", Count: 3, Repeats: 1, Notes: &notes})
		if err != nil {
			t.Fatal(err)
		}
		var got, want []string
		for _, r := range rows {
			got = append(got, fmt.Sprint(r.Transport, " ", r.Rails, " ", r.Policy, ": ", r.Baseline))
		}
		for _, transport := range []string{"fabric:tcp", "fabric:shm"} {
			want = append(want, transport+" 1 single: the same calls from C on "+transport,
				transport+" 2 round-robin: one rail", transport+" 2 split: one rail")
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
		if text := notes.String(); strings.Count(text, "device memory needs GPUDirect") != 2 || !strings.Contains(text, "WARPRAIL_GPU is none") {
			t.Errorf("%s: want the reason once for each transport, got %q", name, text)
		}
	}
}

func TestSoftwareLeavesDeviceMemoryOut(t *testing.T) {
	needFabric(t)
	needGPU(t)
	var notes strings.Builder
	o := Options{Transport: "fabric:tcp", Test: "bandwidth", Sizes: "4K", Count: 2, Repeats: 1, Notes: &notes}
	if rows, err := collect(t.Context(), "write", o); err != nil || len(rows) != 1 || !strings.Contains(notes.String(), "needs GPUDirect") {
		t.Errorf("got %+v, %v and the notes %q", rows, err, &notes)
	}
	o.Memory = "device"
	if _, err := collect(t.Context(), "write", o); !errors.Is(err, errs.ErrNotSupported) {
		t.Errorf("asked for by name, got %v", err)
	}
}

func TestVerifyShuffled(t *testing.T) {
	const count, size = 5, 13
	a := arenaView{arena: &arena{host: make([]byte, count*size)}}
	if err := fill(a, count*size, pattern(1)); err != nil {
		t.Fatal(err)
	}
	messages := slices.Collect(slices.Chunk(a.host, size))
	slices.Reverse(messages)
	a.host = slices.Concat(messages...)
	if err := verifyShuffled(a, count, size, pattern(1)); err != nil {
		t.Errorf("messages in another order: %v", err)
	}
	copy(a.host, a.host[size:2*size])
	if err := verifyShuffled(a, count, size, pattern(1)); !errors.Is(err, errCorrupt) {
		t.Errorf("one message twice gave %v", err)
	}
}
