package cudrv

// #include "shim.h"
import "C"

import "unsafe"

// Graph is captured work, ready to launch.
type Graph struct {
	ctx    *Context
	handle C.wr_handle
}

// BeginCapture makes the stream record work in place of running it.
func (s *Stream) BeginCapture() error {
	if s.closed {
		return errStreamClosed
	}
	return check("begin a capture", C.wr_cu_capture_begin(s.ctx.handle, s.handle))
}

// EndCapture returns what was recorded, or throws it away unless keep is set.
func (s *Stream) EndCapture(keep bool) (*Graph, error) {
	if s.closed {
		return nil, errStreamClosed
	}
	if !keep {
		return nil, check("end a capture", C.wr_cu_capture_end(s.ctx.handle, s.handle, nil))
	}
	var handle C.wr_handle
	if err := check("end a capture", C.wr_cu_capture_end(s.ctx.handle, s.handle, &handle)); err != nil {
		return nil, err
	}
	return &Graph{ctx: s.ctx, handle: handle}, nil
}

// Capturing reports whether the stream is recording, whoever began that.
func (s *Stream) Capturing() (bool, error) {
	if s.closed {
		return false, errStreamClosed
	}
	var capturing C.bool
	err := check("ask whether a stream is capturing", C.wr_cu_capturing(s.ctx.handle, s.handle, &capturing))
	return bool(capturing), err
}

// NotifyEnd has 1 added to a word outside the Go heap once the graph that is being captured can no
// longer run: it and all that was made from it are destroyed, and their launches have ended. The word
// is raised even if NotifyEnd fails.
func (s *Stream) NotifyEnd(word *uint64) error {
	return check("tie memory to a graph", C.wr_cu_capture_notify(s.ctx.handle, s.handle, C.uintptr_t(uintptr(unsafe.Pointer(word)))))
}

// Replay queues g.
func (s *Stream) Replay(g *Graph) error {
	if s.closed {
		return errStreamClosed
	}
	return check("launch a graph", C.wr_cu_graph_launch(s.ctx.handle, g.handle, s.handle))
}

// Close releases the graph without waiting: launches that are queued still run. Call it once.
func (g *Graph) Close() error {
	return checkRelease("destroy a graph", C.wr_cu_graph_destroy(g.ctx.handle, g.handle))
}

// Borrow calls use with the Stream inside a *gpu.Stream, which stays open meanwhile. Package gpu sets
// it, so that the driver's types stay out of its API.
var Borrow func(stream any, use func(*Stream) error) error
