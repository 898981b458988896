package cudrv

/*
#cgo noescape wr_cu_store
#cgo nocallback wr_cu_store
#include "shim.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"structs"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
)

// Stream is an ordered queue of GPU work. Its methods do not allocate unless they fail.
type Stream struct {
	ctx     *Context
	handle  C.wr_handle
	adopted bool
	closed  bool
}

var errStreamClosed = fmt.Errorf("stream is %w", errs.ErrClosed)

// NewStream makes a stream that does not synchronise with the default stream. An urgent one has the
// highest priority.
func (c *Context) NewStream(urgent bool) (*Stream, error) {
	var handle C.wr_handle
	if err := check("create a stream", C.wr_cu_stream_create(c.handle, C.bool(urgent), &handle)); err != nil {
		return nil, err
	}
	s := &Stream{ctx: c, handle: handle}
	if err := s.TakeHardwareQueue(); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// TakeHardwareQueue gives the stream an operation without effect. The driver chooses a stream's hardware
// queue at its first operation. Streams whose first operations overlap can get the same queue, though others
// are free, and one that waits then holds up the rest.
func (s *Stream) TakeHardwareQueue() error {
	s.ctx.newStreams.Lock()
	defer s.ctx.newStreams.Unlock()
	return s.store([]Word{{Addr: s.ctx.scratch, Size: 8}}, false, 0, 0)
}

// AdoptStream wraps a live CUstream of this context. Closing the result leaves the stream alone.
func (c *Context) AdoptStream(handle uintptr) (*Stream, error) {
	var owner C.wr_handle
	if code := C.wr_cu_stream_context(c.handle, C.wr_handle(handle), &owner); code != 0 {
		return nil, check(fmt.Sprintf("adopt stream %#x", handle), code)
	}
	if owner != c.handle.handle {
		return nil, fmt.Errorf("adopt stream %#x: it does not belong to this GPU's primary context", handle)
	}
	return &Stream{ctx: c, handle: C.wr_handle(handle), adopted: true}, nil
}

// Handle returns the CUstream.
func (s *Stream) Handle() uintptr { return uintptr(s.handle) }

// ID returns a number that no other stream of this process ever has. The stream must not be capturing.
func (s *Stream) ID() (uint64, error) {
	var id C.uint64_t
	err := check("identify a stream", C.wr_cu_stream_id(s.ctx.handle, s.handle, &id))
	return uint64(id), err
}

// CopyIn queues a copy to the device. src must be pinned, and stay unchanged until the copy is done.
func (s *Stream) CopyIn(dst uint64, src []byte) error {
	if s.closed {
		return errStreamClosed
	}
	if len(src) == 0 {
		return nil
	}
	return check("copy to the device", C.wr_cu_copy_in(s.ctx.handle, s.handle, C.uint64_t(dst), first(src), C.size_t(len(src))))
}

// CopyRows is CopyIn for an even number of bytes at the address of pinned memory, as two rows. Outside MPS,
// the driver makes a short CopyIn wait for its context's turn on the GPU. This one goes by a copy engine.
func (s *Stream) CopyRows(dst, src, n uint64) error {
	if s.closed {
		return errStreamClosed
	}
	return check("copy to the device", C.wr_cu_copy_rows(s.ctx.handle, s.handle, C.uint64_t(dst), C.uint64_t(src), C.size_t(n/2)))
}

// CopyOut queues a copy from the device. dst must be pinned.
func (s *Stream) CopyOut(dst []byte, src uint64) error {
	if s.closed {
		return errStreamClosed
	}
	if len(dst) == 0 {
		return nil
	}
	return check("copy from the device", C.wr_cu_copy_out(s.ctx.handle, s.handle, first(dst), C.uint64_t(src), C.size_t(len(dst))))
}

// Copy queues a copy between device addresses. Within one GPU it needs a free SM.
func (s *Stream) Copy(dst, src, n uint64) error {
	if s.closed {
		return errStreamClosed
	}
	if n == 0 {
		return nil
	}
	return check("copy between devices", C.wr_cu_copy(s.ctx.handle, s.handle, C.uint64_t(dst), C.uint64_t(src), C.size_t(n)))
}

// Word is one store that does not tear.
type Word struct {
	_       structs.HostLayout
	Addr    uint64 // a device address, or pinned memory's, aligned to Size
	Value   uint64
	Size    uint32 // 4 or 8
	Ordered bool   // the stream's earlier writes become visible first
}

var (
	_ = [1]int{}[unsafe.Sizeof(Word{})-unsafe.Sizeof(C.wr_word{})]
	_ = [1]int{}[unsafe.Offsetof(Word{}.Addr)-unsafe.Offsetof(C.wr_word{}.addr)]
	_ = [1]int{}[unsafe.Offsetof(Word{}.Value)-unsafe.Offsetof(C.wr_word{}.value)]
	_ = [1]int{}[unsafe.Offsetof(Word{}.Size)-unsafe.Offsetof(C.wr_word{}.size)]
	_ = [1]int{}[unsafe.Offsetof(Word{}.Ordered)-unsafe.Offsetof(C.wr_word{}.ordered)]
)

// Store queues the words, which need no free SM. The slice may be reused on return. If a word has a
// bad size or alignment, none is queued.
func (s *Stream) Store(words []Word) error { return s.StoreAndWait(words, 0, 0) }

// StoreAndWait is Store, after which the stream waits until the 8 bytes at gate, unless that is zero,
// have reached least. The wait needs no SM either, and nothing but that word can end it.
func (s *Stream) StoreAndWait(words []Word, gate, least uint64) error {
	if s.closed {
		return errStreamClosed
	}
	for i := range words {
		if w := &words[i]; (w.Size != 4 && w.Size != 8) || w.Addr&uint64(w.Size-1) != 0 {
			return fmt.Errorf("store %d bytes at %#x: %w: a word is 4 or 8 bytes, and aligned", w.Size, w.Addr, errs.ErrOutOfRange)
		}
	}
	return s.store(words, s.ctx.relaxed, gate, least)
}

func (s *Stream) store(words []Word, relaxed bool, gate, least uint64) error {
	list := (*C.wr_word)(unsafe.Pointer(unsafe.SliceData(words)))
	code := C.wr_cu_store(s.ctx.handle, s.handle, list, C.size_t(len(words)), C.bool(relaxed), C.uint64_t(gate), C.uint64_t(least))
	return check("store words on the device", code)
}

// RelaxedStores reports whether the driver can leave out the barrier before a Word that is not
// Ordered. If not, every word is ordered.
func (c *Context) RelaxedStores() bool { return c.relaxed }

// probeRelaxed tries a store without a barrier, which cuda.h does not promise for the current ABI.
func (c *Context) probeRelaxed() (bool, error) {
	s, err := c.NewStream(false)
	if err != nil {
		return false, err
	}
	err = s.store([]Word{{Addr: c.scratch, Size: 8}}, true, 0, 0)
	if e, ok := errors.AsType[*Error](err); ok &&
		(e.Code == C.WR_CUDA_ERROR_INVALID_VALUE || e.Code == C.WR_CUDA_ERROR_NOT_SUPPORTED) {
		return false, s.Close()
	}
	return err == nil, errors.Join(err, s.Close())
}

// Query reports whether everything queued so far is done. It does not block.
func (s *Stream) Query() (done bool, err error) {
	if s.closed {
		return false, errStreamClosed
	}
	return ready("query a stream", C.wr_cu_stream_query(s.ctx.handle, s.handle))
}

// Synchronize waits for everything queued so far.
func (s *Stream) Synchronize() error {
	if s.closed {
		return errStreamClosed
	}
	return check("synchronize a stream", C.wr_cu_stream_synchronize(s.ctx.handle, s.handle))
}

// Close releases the stream without waiting: queued work still runs. It is safe to repeat.
func (s *Stream) Close() error {
	if s.closed {
		return nil
	}
	s.closed = true
	if s.adopted {
		return nil
	}
	return checkRelease("destroy a stream", C.wr_cu_stream_destroy(s.ctx.handle, s.handle))
}
