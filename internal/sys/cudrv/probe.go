package cudrv

import (
	"structs"
	"unsafe"
)

// How a probe's word may compare with its value.
const (
	Below = 1 << iota
	Same
	Above
)

// Probe is a short wait for a word of device memory, in a kernel of one thread. If the word comes to
// compare with Value as Accept allows, the kernel stores the low half of Number at Gate, on which the
// stream waits next. Otherwise it hands the wait to the host: it stores Number at Trigger and then at
// the doorbell.
type Probe struct {
	_          structs.HostLayout
	Addr, Size uint64 // the word has 4 or 8 bytes
	Value      uint64
	Flip       uint64 // the sign bit of a signed word, or zero
	Accept     uint64 // any of Below, Same and Above

	Number, Gate, Trigger, Doorbell uint64
}

// Probe queues p. It needs LoadKernels, and room on an SM for one warp.
func (s *Stream) Probe(p Probe) error {
	f, err := s.ctx.kernels.find("warprail_probe")
	if err != nil {
		return err
	}
	one := [3]uint32{1, 1, 1}
	return s.Launch(f, one, one, 0, unsafe.Slice((*byte)(unsafe.Pointer(&p)), unsafe.Sizeof(p)))
}

// StoreUnless queues a kernel that stores w behind the stream's earlier writes, unless the 8 bytes of
// pinned memory at halt are then other than zero. It needs what Probe does.
func (s *Stream) StoreUnless(w Word, halt uint64) error {
	f, err := s.ctx.kernels.find("warprail_store_unless")
	if err != nil {
		return err
	}
	one, params := [3]uint32{1, 1, 1}, [...]uint64{w.Addr, uint64(w.Size), w.Value, halt}
	return s.Launch(f, one, one, 0, unsafe.Slice((*byte)(unsafe.Pointer(&params)), unsafe.Sizeof(params)))
}
