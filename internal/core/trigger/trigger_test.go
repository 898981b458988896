package trigger

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/internal/testkit/standin"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newBoard also returns a probe that is met at once.
func newBoard(t *testing.T) (*Board, *standin.GPU, device.Probe) {
	gpu := &standin.GPU{}
	memory, err := device.NewMemory(gpu, 0)
	must(t, err)
	pinned, err := memory.Map(Size)
	must(t, err)
	word, err := memory.Alloc(8)
	must(t, errors.Join(err, memory.PrepareAtomics()))
	b := New(pinned.Bytes, pinned.Address, idle.For(1))
	t.Cleanup(func() { must(t, errors.Join(b.Close(gpu), memory.Close())) })
	return b, gpu, device.Probe{Addr: word, Size: 8, Accept: cudrv.Same | cudrv.Above}
}

func TestProbesSkipTheirWorkButNotTheCarry(t *testing.T) {
	b, gpu, met := newBoard(t)
	b.numbers[0], b.words.gate[0] = 1<<32-3, 1<<32-3
	s, ran := gpu.NewUserStream(), make(chan int, 6)
	var steps []Step
	for i := range 6 {
		steps = append(steps, Step{Work: func() { ran <- i }, Unless: met})
	}
	steps[4].Unless = device.Probe{}
	must(t, errors.Join(b.Post(s, s, steps), s.Close()))
	if got := []int{<-ran, <-ran}; !slices.Equal(got, []int{2, 4}) || len(ran) > 0 {
		t.Errorf("steps %v ran, and %d more; want 2 and 4", got, len(ran))
	}
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		b.mu.Lock()
		pollers := b.pollers
		b.mu.Unlock()
		if pollers == 0 {
			return
		}
		if time.Since(start) > 10*time.Second {
			t.Fatalf("%d pollers are left with nothing posted", pollers)
		}
	}
}

func TestOneStreamTooManyIsRefused(t *testing.T) {
	b, gpu, _ := newBoard(t)
	s, open := gpu.NewUserStream(), make(chan struct{})
	s.Launch(func() { <-open })
	defer func() {
		close(open)
		must(t, s.Close())
	}()
	steps := []Step{{Work: func() {}}}
	for key := range MaxStreams {
		must(t, b.Post(s, key, steps))
	}
	if err := b.Post(s, MaxStreams, steps); !errors.Is(err, errs.ErrOutOfRange) {
		t.Errorf("got error %v, want ErrOutOfRange", err)
	}
	must(t, b.Post(s, 0, steps))
}
