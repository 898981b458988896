package cudrv

// #include "stream_ops.h"
import "C"

import (
	"structs"
	"time"
	"unsafe"
)

// This file mirrors stream_ops.h, which describes every field. kernels/stream.cu has the protocol.

// StreamKernel is the name of the kernel whose argument is a PE's context followed by StreamOps.
const StreamKernel = "warprail_stream"

// The limits of one launch.
const (
	MaxStreamOps  = C.WR_MAX_STREAM_OPS
	StreamThreads = C.WR_STREAM_THREADS
)

// ErrorLease is for how long after the host has raised an error a kernel that starts may not know of it.
const ErrorLease = C.WR_ERROR_LEASE_NS * time.Nanosecond

// StreamOpKind says what a StreamOp does.
type StreamOpKind uint8

// The kinds of operation.
const (
	StreamPut   StreamOpKind = C.WR_STREAM_PUT
	StreamGet   StreamOpKind = C.WR_STREAM_GET
	StreamSet   StreamOpKind = C.WR_STREAM_SET
	StreamAdd   StreamOpKind = C.WR_STREAM_ADD
	StreamWait  StreamOpKind = C.WR_STREAM_WAIT
	StreamQuiet StreamOpKind = C.WR_STREAM_QUIET
)

// RunCounter is wr_run_counter.
type RunCounter struct {
	_                 structs.HostLayout
	ByKernels, ByHost uint64
}

// StreamOp is wr_stream_op.
type StreamOp struct {
	_                structs.HostLayout
	To, From, Value  uint64
	Step, RunCounter uint64
	Kind             StreamOpKind
	Size, Cmp        uint8
	Signed           bool
	PE               int32
}

// StreamOps is wr_stream_ops.
type StreamOps struct {
	_                                    structs.HostLayout
	ErrorLease, BlockCounter, FailedCall uint64
	Call                                 uint32
	Count, Spread                        uint8
	WithinGPU                            bool
	Ops                                  [MaxStreamOps]StreamOp
}

var (
	_ = [1]int{}[unsafe.Sizeof(RunCounter{})-unsafe.Sizeof(C.wr_run_counter{})]
	_ = [1]int{}[unsafe.Offsetof(RunCounter{}.ByHost)-unsafe.Offsetof(C.wr_run_counter{}.by_host)]

	_ = [1]int{}[unsafe.Sizeof(StreamOp{})-unsafe.Sizeof(C.wr_stream_op{})]
	_ = [1]int{}[unsafe.Offsetof(StreamOp{}.From)-unsafe.Offsetof(C.wr_stream_op{}.from)]
	_ = [1]int{}[unsafe.Offsetof(StreamOp{}.Value)-unsafe.Offsetof(C.wr_stream_op{}.value)]
	_ = [1]int{}[unsafe.Offsetof(StreamOp{}.Step)-unsafe.Offsetof(C.wr_stream_op{}.step)]
	_ = [1]int{}[unsafe.Offsetof(StreamOp{}.RunCounter)-unsafe.Offsetof(C.wr_stream_op{}.run_counter)]
	_ = [1]int{}[unsafe.Offsetof(StreamOp{}.Kind)-unsafe.Offsetof(C.wr_stream_op{}.kind)]
	_ = [1]int{}[unsafe.Offsetof(StreamOp{}.Size)-unsafe.Offsetof(C.wr_stream_op{}.size)]
	_ = [1]int{}[unsafe.Offsetof(StreamOp{}.Cmp)-unsafe.Offsetof(C.wr_stream_op{}.cmp)]
	_ = [1]int{}[unsafe.Offsetof(StreamOp{}.Signed)-unsafe.Offsetof(C.wr_stream_op{}.is_signed)]
	_ = [1]int{}[unsafe.Offsetof(StreamOp{}.PE)-unsafe.Offsetof(C.wr_stream_op{}.pe)]

	_ = [1]int{}[unsafe.Sizeof(StreamOps{})-unsafe.Sizeof(C.wr_stream_ops{})]
	_ = [1]int{}[unsafe.Offsetof(StreamOps{}.BlockCounter)-unsafe.Offsetof(C.wr_stream_ops{}.block_counter)]
	_ = [1]int{}[unsafe.Offsetof(StreamOps{}.FailedCall)-unsafe.Offsetof(C.wr_stream_ops{}.failed_call)]
	_ = [1]int{}[unsafe.Offsetof(StreamOps{}.Call)-unsafe.Offsetof(C.wr_stream_ops{}.call)]
	_ = [1]int{}[unsafe.Offsetof(StreamOps{}.Count)-unsafe.Offsetof(C.wr_stream_ops{}.count)]
	_ = [1]int{}[unsafe.Offsetof(StreamOps{}.Spread)-unsafe.Offsetof(C.wr_stream_ops{}.spread)]
	_ = [1]int{}[unsafe.Offsetof(StreamOps{}.WithinGPU)-unsafe.Offsetof(C.wr_stream_ops{}.within_gpu)]
	_ = [1]int{}[unsafe.Offsetof(StreamOps{}.Ops)-unsafe.Offsetof(C.wr_stream_ops{}.ops)]
)
