//go:build !nofabric

package rawfabric

/*
#include "side.h"
*/
import "C"

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/fabric"
)

// baselineTimeout bounds a baseline whose context has no deadline.
const baselineTimeout = time.Minute

// WriteBandwidth times count writes of size bytes, window of them in flight, until all are in the
// target's memory. Each has the same source and target, which is kindest to the caches.
func (s Side) WriteBandwidth(ctx context.Context, size, window, count int) (Timing, error) {
	return s.writes(ctx, plan{size: size, window: window, count: count, buffers: 1})
}

// WriteRate times count small writes, one message each, to 4,096 places in turn, until all are in
// the target's memory.
func (s Side) WriteRate(ctx context.Context, size, count int) (Timing, error) {
	return s.writes(ctx, plan{size: size, window: 128, count: count, buffers: min(count, 4096)})
}

func (s Side) writes(ctx context.Context, p plan) (Timing, error) {
	return s.run(ctx, p, func(b *bench) (Timing, error) {
		// TCP and shm handle one peer's writes in order, so the last one's delivery proves them all.
		ordered := s.Config.Provider == "tcp" || s.Config.Provider == "shm"
		t := Timing{Method: "fi_write, each delivered"}
		if ordered {
			t.Method = "fi_write, the last delivered"
		}
		for _, count := range []int{max(p.buffers, p.count/10), p.count} {
			b.fill(p.buffers, s.Initiator)
			if err := b.barrier(); err != nil {
				return t, err
			}
			if s.Initiator {
				if err := b.check(C.raw_side_write(b.c, C.uint64_t(count), C.uint64_t(p.buffers), C.bool(ordered))); err != nil {
					return t, err
				}
			}
			if err := b.barrier(); err != nil {
				return t, err
			}
			for i := range p.buffers {
				if !bytes.Equal(b.buffer(i), pattern(i, p.size)) {
					return t, b.check(C.RAW_CORRUPT)
				}
			}
		}
		t.Elapsed = time.Duration(b.c.link.elapsed_ns)
		return t, nil
	})
}

// RoundTrip times count round trips of size bytes each way. It tries messages and writes with
// immediate data, injected where they fit, and reports the faster.
func (s Side) RoundTrip(ctx context.Context, size, count int) (Timing, error) {
	p := plan{size: size, window: 1, count: count, buffers: 2, messages: true}
	return s.run(ctx, p, func(b *bench) (Timing, error) {
		best := Timing{Elapsed: math.MaxInt64}
		for _, byWrite := range []bool{false, true} {
			if !byWrite && uint64(size) > b.e.Info().MaxSend || byWrite && b.raw.ImmediateUsesReceive {
				continue
			}
			b.fill(1, true)
			for _, rounds := range []int{1 + count/10, count} {
				if err := b.barrier(); err != nil {
					return best, err
				}
				if err := b.check(C.raw_side_bounce(b.c, C.uint64_t(rounds), C.bool(s.Initiator), C.bool(byWrite))); err != nil {
					return best, err
				}
				// The loop checked the first word, which changes each round. The next barrier's
				// message may already have landed on that word.
				head := min(size, 8)
				if !bytes.Equal(b.memory[b.c.arrived:][head:size], pattern(0, size)[head:]) {
					return best, b.check(C.RAW_CORRUPT)
				}
			}
			if elapsed := time.Duration(b.c.link.elapsed_ns); elapsed < best.Elapsed {
				best.Elapsed, best.Method = elapsed, map[bool]string{false: "fi_send", true: "fi_writedata"}[byWrite]
			}
		}
		if best.Method == "" {
			return best, fmt.Errorf("%w: %s sends at most %d bytes", errs.ErrOutOfRange, b.e.Info().Transport, b.e.Info().MaxSend)
		}
		return best, nil
	})
}

// plan is the shape of one run.
type plan struct {
	size, window, count, buffers int
	messages                     bool // the receives must hold size bytes
}

// bench is one side's state during a run.
type bench struct {
	Side
	ctx    context.Context
	e      transport.Endpoint
	raw    fabric.Raw
	c      *C.struct_raw_side
	memory []byte
}

// handshake starts what the sides exchange first. The endpoint's address follows.
type handshake struct {
	Key                 transport.Key
	Size, Window, Count int64
	Initiator, Messages bool
}

// run opens and connects an endpoint, calls measure, and closes the endpoint.
func (s Side) run(ctx context.Context, p plan, measure func(*bench) (Timing, error)) (t Timing, err error) {
	if p.size < 1 || p.count < 1 || p.window < 1 || p.size > 1<<40/p.buffers {
		return t, fmt.Errorf("baseline: size %d, window %d or count %d is %w", p.size, p.window, p.count, errs.ErrOutOfRange)
	}
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, baselineTimeout)
		defer cancel()
	}
	e, err := fabric.Open(s.Config)
	if err != nil {
		return t, err
	}
	b := &bench{Side: s, ctx: ctx, e: e, c: (*C.struct_raw_side)(C.calloc(1, C.sizeof_struct_raw_side))}
	stop := cancelWith(ctx, &b.c.link)
	defer func() {
		stop()
		err = errors.Join(err, b.close())
		if err != nil {
			t, err = Timing{}, fmt.Errorf("baseline on %s: %w", e.Info().Transport, err)
		}
	}()
	if err := b.connect(p); err != nil {
		return t, err
	}
	t, err = measure(b)
	if err != nil {
		return t, err
	}
	// This also keeps either side from closing while the other still needs it.
	theirs, err := s.Exchange(ctx, append(binary.LittleEndian.AppendUint64(nil, uint64(t.Elapsed)), t.Method...))
	if err == nil && len(theirs) < 8 {
		err = errors.New("the other side sent no timing")
	}
	if err == nil && !s.Initiator {
		t.Elapsed, t.Method = time.Duration(binary.LittleEndian.Uint64(theirs)), string(theirs[8:])
	}
	return t, err
}

func (b *bench) connect(p plan) (err error) {
	e, c := b.e, b.c
	if uint64(p.size) > e.Info().MaxTransfer {
		return fmt.Errorf("%w: %d bytes, where a write holds %d", errs.ErrOutOfRange, p.size, e.Info().MaxTransfer)
	}
	stride, messageSize := (p.size+63)&^63, 1
	if p.messages {
		messageSize = int(min(uint64(p.size), e.Info().MaxSend))
	}
	length := (p.buffers + C.RAW_RECEIVES) * stride
	b.memory, err = unix.Mmap(-1, 0, length, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return fmt.Errorf("map %d bytes: %w", length, err)
	}
	_ = unix.Madvise(b.memory, unix.MADV_HUGEPAGE) // only a hint
	r, err := e.Register(b.memory)
	if err != nil {
		return err
	}

	mine := handshake{r.Key(), int64(p.size), int64(p.window), int64(p.count), b.Initiator, p.messages}
	message, err := binary.Append(nil, binary.LittleEndian, mine)
	if err != nil {
		return err
	}
	message, err = b.Exchange(b.ctx, append(message, e.Address()...))
	if err != nil {
		return err
	}
	var theirs handshake
	used, err := binary.Decode(message, binary.LittleEndian, &theirs)
	if err != nil {
		return fmt.Errorf("read the other side's handshake: %w", err)
	}
	want := mine
	want.Key, want.Initiator = theirs.Key, !mine.Initiator
	if theirs != want {
		return fmt.Errorf("%w: both sides must make the same call, and exactly one must initiate", errs.ErrMismatch)
	}
	if _, err := e.Connect(message[used:]); err != nil {
		return err
	}
	b.raw, err = fabric.Unwrap(e, r)
	if err != nil {
		return err
	}

	attach(&c.link, b.raw, theirs.Key)
	c.size, c.message_size = C.uint64_t(p.size), C.uint64_t(messageSize)
	c.stride, c.recv_offset = C.uint64_t(stride), C.uint64_t(p.buffers*stride)
	c.tx.size = C.int(min(p.window, b.raw.TransmitDepth, C.RAW_CONTEXTS))
	c.yield = C.bool(runtime.NumCPU() < 2)
	if err := b.check(C.raw_side_start(c)); err != nil {
		return err
	}
	_, err = b.Exchange(b.ctx, []byte{1}) // both have connected
	return err
}

func (b *bench) close() error {
	err := b.e.Close()
	C.free(unsafe.Pointer(b.c))
	if b.memory != nil {
		err = errors.Join(err, unix.Munmap(b.memory))
	}
	return err
}

func (b *bench) barrier() error { return b.check(C.raw_side_barrier(b.c, C.bool(b.Initiator))) }

// check turns the result of a call into C into an error.
func (b *bench) check(rc C.int) error {
	deadline, _ := b.ctx.Deadline() // the other side may hang up at it before the context's timer has run
	switch {
	case rc == 0:
		return nil
	case rc == C.RAW_CORRUPT:
		return errors.New("the data that arrived is wrong")
	case rc == -C.FI_ETIMEDOUT || time.Until(deadline) <= 0:
		return fmt.Errorf("%w waiting for the other side", errs.ErrTimeout)
	}
	return cmp.Or(b.ctx.Err(), error(&fabric.Error{Op: "transfer", Code: int(-rc)}))
}

func (b *bench) buffer(i int) []byte { return b.memory[i*int(b.c.stride):][:b.c.size] }

// fill gives the first buffers their patterns if they are a source, and otherwise clears them.
func (b *bench) fill(buffers int, source bool) {
	for i := range buffers {
		clear(b.buffer(i))
		if source {
			copy(b.buffer(i), pattern(i, int(b.c.size)))
		}
	}
}

func pattern(buffer, size int) []byte {
	var seed [32]byte
	binary.LittleEndian.PutUint64(seed[:], uint64(buffer))
	data := make([]byte, size)
	_, _ = rand.NewChaCha8(seed).Read(data) // never fails
	data[0] |= 1                            // so that even one byte differs from a cleared buffer
	return data
}
