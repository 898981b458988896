package device

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
)

// StallAdvice gives the known cause of a copy that does not finish, and the remedy.
const StallAdvice = "the CUDA driver holds copies back while another thread frees memory, loads a kernel or calls cudaMemcpy " +
	"beside a running one; load before launching kernels that wait, and copy and free after them or through package gpu; " +
	"waiting streams also hold them back if they fill the GPU's hardware queues"

// Queue is a stream that gathers word stores into batches, and is waited for without the driver:
// the GPU stores a count in pinned memory. The first error sticks, and Wait returns it.
// It is not safe for concurrent use.
type Queue struct {
	stream    Stream
	policy    idle.Policy
	timeout   time.Duration // for a wait; zero for none
	words     []Word
	ordered   bool // the next write must follow all earlier ones
	unfenced  bool // words were stored since the last barrier
	mustFlush bool // a barrier lies among or after the words not yet flushed
	state     Mapping
	count     uint64
	err       error
}

// Words of a queue's pinned state.
const (
	countAt   = 0
	scratchAt = 64
)

// NewQueue makes a queue that lives until m is closed.
func (m *Memory) NewQueue(policy idle.Policy) (*Queue, error) {
	return m.newQueue(policy, m.gpu.Stream)
}

func (m *Memory) newQueue(policy idle.Policy, open func() (Stream, error)) (*Queue, error) {
	state, err := m.Map(4096)
	if err != nil {
		return nil, err
	}
	stream, err := open()
	if err != nil {
		return nil, err
	}
	q := &Queue{stream: stream, policy: policy, state: state, words: make([]Word, 0, 1024)}
	m.OnFree(func() error {
		if q.stream == nil {
			return nil
		}
		return q.stream.Close()
	})
	return q, nil
}

// Barrier orders what was queued before it ahead of what is queued after it.
func (q *Queue) Barrier() { q.ordered, q.mustFlush = true, true }

// Store queues an aligned word of 4 or 8 bytes.
func (q *Queue) Store(address, value uint64, size uint32) {
	if len(q.words) == cap(q.words) {
		q.flush()
	}
	q.words = append(q.words, Word{Addr: address, Value: value, Size: size, Ordered: q.ordered})
	q.ordered, q.unfenced = false, true
}

func (q *Queue) flush() {
	if q.err == nil && len(q.words) > 0 {
		q.err = q.stream.Store(q.words)
	}
	q.words = q.words[:0]
}

// beforeCopy queues the stores that a copy must follow, and reports whether the queue still works.
// Only a store can carry a barrier, so a barrier that no store has followed gets a dummy one.
func (q *Queue) beforeCopy() bool {
	if q.ordered && q.unfenced {
		q.Store(q.state.Address+scratchAt, 0, 8)
		q.unfenced = false
	}
	if q.mustFlush {
		q.flush()
		q.mustFlush = false
	}
	return q.err == nil
}

// CopyIn queues a copy from pinned memory.
func (q *Queue) CopyIn(dst uint64, src []byte) {
	if q.beforeCopy() {
		q.err = q.stream.CopyIn(dst, src)
	}
}

// CopyOut queues a copy to pinned memory.
func (q *Queue) CopyOut(dst []byte, src uint64) {
	if q.beforeCopy() {
		q.err = q.stream.CopyOut(dst, src)
	}
}

// CopyParts queues copies between pinned memory and parts; see cudrv.Stream.CopyParts.
func (q *Queue) CopyParts(host []byte, base uint64, parts []Part, in bool) {
	if q.beforeCopy() {
		q.err = q.stream.CopyParts(host, base, parts, in)
	}
}

// Copy queues a copy between device addresses.
func (q *Queue) Copy(dst, src, n uint64) {
	if q.beforeCopy() {
		q.err = q.stream.Copy(dst, src, n)
	}
}

// Atomics queues n operations that lie in pinned memory at the address list, between two barriers.
// It needs Memory.PrepareAtomics.
func (q *Queue) Atomics(list uint64, n int) {
	q.Barrier()
	if q.beforeCopy() {
		q.err = q.stream.Atomics(list, n)
	}
	q.Barrier()
}

// Wait returns once everything queued is visible to running kernels and to the host.
func (q *Queue) Wait(ctx context.Context) error {
	q.count++
	q.Barrier()
	q.Store(q.state.Address+countAt, q.count, 8)
	q.flush()
	q.unfenced = false
	count := (*uint64)(unsafe.Pointer(&q.state.Bytes[countAt]))
	return q.Await(ctx, func() bool { return atomic.LoadUint64(count) == q.count })
}

// Await polls for something that the GPU does, unless the GPU fails first.
func (q *Queue) Await(ctx context.Context, done func() bool) error {
	start := idle.Now()
	checked := start
	for backoff := (idle.Backoff{Policy: q.policy}); q.err == nil && !done(); {
		idle.Relax()
		if !backoff.Pause() {
			time.Sleep(idle.Period)
		}
		if idle.Now()-checked < idle.Period {
			continue
		}
		checked = idle.Now()
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if q.timeout != 0 && idle.Now()-start > q.timeout {
			return fmt.Errorf("GPU copy: %w after %v: %s", errs.ErrTimeout, q.timeout, StallAdvice)
		}
		_, q.err = q.stream.Query()
	}
	return q.err
}
