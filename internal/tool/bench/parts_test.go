package bench

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestHeadersMatchTheRing(t *testing.T) {
	if s := (ring.Slot{Header: storeHeader + 24 | lapMark}); s.Op() != 8 || s.PE() != 1 || s.Address() != 24 || s.More() {
		t.Errorf("the ring reads %#x differently", s.Header)
	}
	if s := (ring.Slot{Header: quietHeader}); s.Op() != ring.OpQuiet {
		t.Errorf("the ring reads %#x differently", s.Header)
	}
}

func TestTallyFindsAnyFault(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		seed, n := rapid.Uint64().Draw(t, "seed"), rapid.IntRange(2, 100).Draw(t, "n")
		slots := rapid.Permutation(stores(make([]ring.Slot, n), seed, 0)).Draw(t, "order")
		check := func() error {
			sum := tally{factor: factor(seed)}
			sum.add(slots[:n/2])
			sum.add(slots[n/2:])
			return sum.check(n)
		}
		if err := check(); err != nil {
			t.Fatal(err)
		}
		i := rapid.IntRange(1, n-1).Draw(t, "victim")
		switch bit := rapid.IntRange(-1, 126).Draw(t, "bit"); {
		case bit < 0:
			slots[i] = slots[0]
		case bit < 64:
			slots[i].Value ^= 1 << bit
		default:
			slots[i].Header ^= 1 << (bit - 64)
		}
		if err := check(); !errors.Is(err, errCorrupt) {
			t.Fatalf("got %v", err)
		}
	})
}

func TestScatterIsAPermutationAndNoStride(t *testing.T) {
	seen, strides, near := make([]bool, rateWords), map[uint32]bool{}, 0
	const key = 0xfeedbeef
	for i := range uint32(rateWords) {
		at := scatter(key, i)
		if seen[at] {
			t.Fatalf("%d comes twice", at)
		}
		seen[at] = true
		if i < 1000 {
			stride := (scatter(key, i+1) - at) % rateWords
			strides[stride] = true
			if min(stride, rateWords-stride) < 512 {
				near++
			}
		}
	}
	if len(strides) < 990 || near > 5 {
		t.Errorf("1000 steps have %d strides, and %d stay within a page", len(strides), near)
	}
}

func TestVerifyFindsOneByte(t *testing.T) {
	needFabric(t)
	const n = 1<<20 + 3
	err := shmem.Run(t.Context(), 1, shmem.Config{GPU: "none", HeapSize: 2 << 20}, func(pe *shmem.PE) error {
		a, err := shmem.Alloc[byte](t.Context(), pe, n, shmem.Host)
		if err != nil {
			return err
		}
		if err := errors.Join(fill(a, n, pattern(7)), verify(a, n, pattern(7))); err != nil {
			return err
		}
		for _, i := range []int{0, 1 << 19, n - 1} {
			a.Local()[i] ^= 1
			if err := verify(a, n, pattern(7)); !errors.Is(err, errCorrupt) || !strings.Contains(err.Error(), fmt.Sprintf("element %d ", i)) {
				t.Errorf("byte %d: got %v", i, err)
			}
			a.Local()[i] ^= 1
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
}

func TestMethodIgnoresOutliers(t *testing.T) {
	calls := 0
	s, err := method{repeats: 5}.measure(func(count int) (time.Duration, error) {
		calls++
		if calls == 1 || calls == 8 {
			return time.Second, nil
		}
		return time.Duration(count) * 2 * time.Microsecond, nil
	}, counts{16, 1 << 20})
	if err != nil || len(s.each) != 5 || s.count < 20000 || s.count > 30000 {
		t.Fatalf("got %+v, %v", s, err)
	}
	for u, want := range map[*unit]float64{&microseconds: 2, &millions: 0.5, new(gigabytes(6000)): 3} {
		if got := s.median(*u); math.Abs(got-want) > 1e-9 {
			t.Errorf("got %v %s, want %v", got, u.name, want)
		}
	}
}

func TestTable(t *testing.T) {
	var text strings.Builder
	write := Table(&text)
	row := Row{
		Bench: "pingpong", Test: "round-trip", Initiator: "kernel", Transport: "fabric:tcp", Path: "staged", Memory: "device",
		PEs: 2, Bytes: 4096, Grid: "1x1", GPU: "Card", Repeats: 5, Value: 1234.4, Unit: "us", Ratio: 1.5,
		CILow: 1200, CIHigh: 1300, P99: 2000, P99Of: "operations",
		Baseline: "sum", BaselineValue: 0.05678, BaselineParts: []Part{{"a", 1, 10}, {"b", 2, 2.5}},
	}
	if err := errors.Join(write(row), write(row)); err != nil {
		t.Fatal(err)
	}
	line := " round-trip 1x1 4K 1234 us 0.0568 1.50x 1200..1300 2000 sum (10.0 + 2 x 2.50)"
	want := "pingpong: kernel-initiated, 2 PEs, fabric:tcp, device memory (staged), Card; medians of 5, data verified" +
		" test bytes value unit baseline ratio 95% interval p99 baseline is" + line + line
	if got := strings.Join(strings.Fields(text.String()), " "); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func FuzzParseGrid(f *testing.F) {
	for _, text := range []string{"8x256", " FULL\r\n", "132 X 1024", "0x1", "fullx512", "99999999999x1"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		g, err := parseGrid(text)
		if err != nil {
			return
		}
		if again, err := parseGrid(g.String()); err != nil || again != g || g.threads < 1 || g.threads > 1024 {
			t.Errorf("%q gave %v, and that %v, %v", text, g, again, err)
		}
	})
}
