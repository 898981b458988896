package doctor

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

const (
	slots    = 4 // puts in a trial; the first also makes the connection
	heapSize = 8 << 20
	nobody   = -1
)

//go:embed put.cu
var kernelSource string

// putBytes is the length of a put. A large job has many rounds, and so shorter puts.
func putBytes(pes int) int {
	if pes > 16 {
		return 256 << 10
	}
	return 1 << 20
}

// putTester makes one PE's verified puts.
type putTester struct {
	pe           *shmem.PE
	memory       shmem.Memory
	source, sink *shmem.Array[uint64]
	words        []uint64 // as long as one put
	trials       int

	module  *gpu.Module // nil, like the three below, without a GPU
	kernel  *gpu.Kernel
	stream  *gpu.Stream
	outcome *gpu.Buffer[uint64]

	corrupt func(to int, words []uint64) // for tests
	retime  func(to int) time.Duration   // for tests
}

// prepare is collective. The tester must be closed even if it fails.
func (p *putTester) prepare(ctx context.Context) (err error) {
	p.memory, p.words = shmem.Host, make([]uint64, putBytes(p.pe.Size())/8)
	if dev, noGPU := p.pe.GPU(); noGPU == nil {
		p.memory = shmem.Device
		p.module, err = dev.Compile(kernelSource)
		if err != nil {
			return err
		}
		p.kernel, err = p.module.Kernel("put")
		if err != nil {
			return err
		}
		p.stream, err = dev.NewStream()
		if err != nil {
			return err
		}
		p.outcome, err = gpu.Alloc[uint64](dev, 2)
		if err != nil {
			return err
		}
	}
	p.source, err = shmem.Alloc[uint64](ctx, p.pe, len(p.words), p.memory)
	if err != nil {
		return err
	}
	p.sink, err = shmem.Alloc[uint64](ctx, p.pe, slots*len(p.words), p.memory)
	return err
}

func (p *putTester) close() (err error) {
	if p.outcome != nil {
		err = p.outcome.Free()
	}
	if p.stream != nil {
		err = errors.Join(err, p.stream.Close())
	}
	if p.module != nil {
		err = errors.Join(err, p.module.Close())
	}
	return err
}

// word returns the data to put. It differs for every trial, sender and index, so stale or misplaced
// data never passes.
func (p *putTester) word(sender, i int) uint64 {
	return (uint64(p.trials)<<40 | uint64(sender)<<24 | uint64(i)) * 0x9e3779b97f4a7c15
}

// putError is the failure of a PE's own put.
type putError struct {
	to  int
	err error
}

func (e *putError) Error() string { return fmt.Sprintf("put to PE %d: %v", e.to, e.err) }
func (e *putError) Unwrap() error { return e.err }

// trial is collective. This PE puts to one PE and checks what another has put; either may be nobody.
// It returns its own speed in GB/s, and what is wrong with the data that it received.
func (p *putTester) trial(ctx context.Context, to, from int) (speed float64, wrong string, err error) {
	p.trials++
	if to != nobody {
		for i := range p.words {
			p.words[i] = p.word(p.pe.Rank(), i)
		}
		if p.corrupt != nil {
			p.corrupt(to, p.words)
		}
		if err := p.source.CopyIn(0, p.words); err != nil {
			return 0, "", err
		}
		touch(p.sink.Ptr(to))
	}
	if err := p.pe.Barrier(ctx); err != nil {
		return 0, "", err
	}
	if to != nobody {
		send := p.putFromGo
		if p.kernel != nil {
			send = p.putFromKernel
		}
		fastest, err := send(ctx, to)
		if err != nil {
			return 0, "", &putError{to, err}
		}
		if p.retime != nil {
			fastest = p.retime(to)
		}
		speed = float64(8*len(p.words)) / float64(max(fastest, 1))
	}
	if err := p.pe.Barrier(ctx); err != nil || from == nobody {
		return speed, "", err
	}
	wrong, err = p.verify(from)
	return speed, wrong, err
}

// touch takes the page faults of a mapped host heap, which would otherwise be timed.
func touch(words []uint64) {
	for i := 0; i < len(words); i += 512 {
		atomic.LoadUint64(&words[i])
	}
}

func (p *putTester) putFromGo(ctx context.Context, to int) (time.Duration, error) {
	fastest := time.Duration(math.MaxInt64)
	for slot := range slots {
		began := time.Now()
		if err := p.sink.PutFromNBI(to, slot*len(p.words), p.source, 0, len(p.words)); err != nil {
			return 0, err
		}
		if err := p.pe.Quiet(ctx); err != nil {
			return 0, err
		}
		fastest = min(fastest, time.Since(began))
	}
	return fastest, nil
}

func (p *putTester) putFromKernel(ctx context.Context, to int) (time.Duration, error) {
	if err := p.kernel.Launch(p.stream, gpu.Shape{Grid: 1, Block: 512},
		p.pe.Context(), p.sink, p.source, uint64(8*len(p.words)), int32(slots), int32(to), p.outcome); err != nil {
		return 0, err
	}
	if err := p.stream.Synchronize(ctx); err != nil {
		return 0, err
	}
	var outcome [2]uint64
	if err := p.outcome.CopyOut(outcome[:], 0); err != nil {
		return 0, err
	}
	if outcome[0] != 0 { // the PE knows the cause
		return 0, errors.Join(fmt.Errorf("the kernel ended with status %d", outcome[0]), p.pe.Quiet(ctx))
	}
	return time.Duration(outcome[1]), nil
}

func (p *putTester) verify(from int) (wrong string, err error) {
	bad := 0
	for slot := range slots {
		if err := p.sink.CopyOut(p.words, slot*len(p.words)); err != nil {
			return "", err
		}
		for i, got := range p.words {
			if want := p.word(from, i); got != want {
				bad++
				if bad == 1 {
					wrong = fmt.Sprintf("the first, at byte %d, is %#x and not %#x", 8*i, got, want)
				}
			}
		}
	}
	if bad > 0 {
		wrong = fmt.Sprintf("%d of %d words are wrong; %s", bad, slots*len(p.words), wrong)
	}
	return wrong, nil
}
