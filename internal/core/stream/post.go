package stream

import (
	"github.com/warprail/warprail/internal/core/trigger"
)

// destination is the stream that a list is posted to.
type destination struct {
	stream    trigger.Stream
	capturing bool

	// A call of the C library tells streams apart by their ids, since a handle can be used again, and the per-thread
	// one stands for many streams. Most launches need no id, so the driver is asked only by scope and key.
	unidentified IdentifiedStream // nil once id is set
	id           uint64
	err          error // of asking for the id; nothing may then be queued
	identity     any   // if not nil, the key
}

// scope is that of the transfers which the post starts.
func (to *destination) scope() scope {
	if to.capturing {
		return graphScope
	}
	if to.unidentified != nil {
		to.id, to.err = to.unidentified.ID()
		to.unidentified = nil
	}
	return scope(to.id)
}

// key tells a stream that is not capturing from other streams.
func (to *destination) key() any {
	if to.identity == nil {
		to.identity = to.scope()
	}
	return to.identity
}

// Post queues the list on a stream, on the terms of shmem.List.Post. handle tells the stream from others.
func (l *List) Post(to trigger.Stream, handle uintptr) error {
	capturing, err := to.Capturing()
	if err != nil {
		return err
	}
	p := planner{list: l, to: destination{stream: to, capturing: capturing, id: uint64(handle), identity: to}}
	return p.post()
}

// Steps returns what Post would queue now on a stream that is not capturing, as the list's first run.
func (l *List) Steps(handle uintptr) ([]trigger.Step, error) {
	p := planner{list: l, to: destination{id: uint64(handle), identity: handle}, run: run{numbered: true}}
	err := p.plan()
	return p.steps, err
}

// post plans the list, and queues its steps.
func (p *planner) post() error {
	l := p.list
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
	p.run, err = l.beginRun(p.to.capturing)
	if err != nil {
		return err
	}
	err = p.plan()
	if err == nil {
		err = p.queue(board)
	}
	if err != nil {
		l.withdrawRun(p.run)
		return err
	}
	if p.effect != noEffect {
		l.state.started.notePost(p.to.scope(), p.effect)
	}
	return nil
}

// queue gives the stream the steps. A graph keeps the list reachable, and with it the list's counters.
func (p *planner) queue(board *trigger.Board) (err error) {
	var ended func()
	if p.call != nil {
		p.steps, ended = p.call.addWork(p.steps, p.to.capturing)
	}
	var key any
	if !p.to.capturing && trigger.HasWork(p.steps) {
		key = p.to.key()
	}
	switch {
	case p.to.err != nil:
		err = p.to.err
	case p.to.capturing:
		err = board.Capture(p.to.stream, p.steps, p.list)
	default:
		err = board.Post(p.to.stream, key, p.steps)
	}
	if err != nil && ended != nil {
		ended()
	}
	return err
}
