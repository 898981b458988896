package stream

import (
	"github.com/warprail/warprail/internal/core/trigger"
)

// destination is the stream that a list is posted to.
type destination struct {
	stream trigger.Stream
	key    any   // tells it from other streams
	scope  scope // graphScope while it is capturing
}

// Post queues the list on a stream, on the terms of shmem.List.Post. handle tells the stream from others.
func (l *List) Post(to trigger.Stream, handle uintptr) error {
	capturing, err := to.Capturing()
	if err != nil {
		return err
	}
	return l.post(destination{to, to, streamScope(uint64(handle), capturing)}, nil)
}

// Steps returns what Post would queue now on a stream that is not capturing, as the list's first run.
func (l *List) Steps(handle uintptr) ([]trigger.Step, error) {
	p := planner{list: l, to: destination{key: handle, scope: scope(handle)}, run: run{numbered: true}}
	err := p.plan()
	return p.steps, err
}

// post queues the list. call is the C library's call that it stands for, or nil.
func (l *List) post(to destination, call *Call) error {
	if err := l.Check(); err != nil {
		return err
	}
	if err := l.pe.Engine().Errors.StreamErr(); err != nil {
		return err
	}
	board, err := l.state.triggerBoard()
	if err != nil {
		return err
	}
	p := planner{list: l, to: to, call: call}
	p.run, err = l.beginRun(to.scope == graphScope)
	if err != nil {
		return err
	}
	err = p.plan()
	switch {
	case err != nil:
	case call != nil:
		err = call.queue(l, board, to, p.steps)
	default:
		err = to.queue(board, p.steps, l)
	}
	if err != nil {
		l.withdrawRun(p.run)
		return err
	}
	l.state.started.notePost(to.scope, p.effect)
	return nil
}

// queue gives the stream the steps. A graph keeps the list reachable, and with it the list's counters.
func (to destination) queue(board *trigger.Board, steps []trigger.Step, l *List) error {
	if to.scope == graphScope {
		return board.Capture(to.stream, steps, l)
	}
	return board.Post(to.stream, to.key, steps)
}
