package proxy

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/proxy/staging"
)

// sequel is what follows a staging worker's job.
type sequel uint8

const (
	thenNothing     sequel = iota
	thenAcknowledge        // a peer's message has been applied
	thenSend               // a put's piece is in its buffer
	thenLand               // a get's piece is in its buffer
	thenRetire             // an item is complete
)

// errand is a job and its sequel.
type errand struct {
	job      staging.Job
	then     sequel
	item     *item
	delivery *delivery
}

// workshop is a worker and its errands, of which it may not have room for all.
type workshop struct {
	worker                 CopyQueue // nil without a GPU
	errands                fifo[errand]
	given, submitted, done uint64
}

func (w *workshop) len() int { return w.errands.len() }

func (w *workshop) give(job errand) {
	w.errands.push(job)
	w.given++
	w.submit()
}

func (w *workshop) submit() {
	for w.submitted != w.given && w.worker.Submit(w.errands.at(int(w.submitted-w.done)).job) {
		w.submitted++
	}
}

// copies tracks the staging workers' jobs.
type copies struct {
	in, out         workshop
	reads           []*delivery
	spareDeliveries *delivery
	spareAnswers    [][]byte
	watches         []*watch
}

// stalled is how long a worker's batch is or was just held up, or zero.
func (c *copies) stalled() time.Duration {
	if c.out.worker == nil {
		return 0
	}
	return max(c.in.worker.Stalled(), c.out.worker.Stalled())
}

// answerRoom returns n bytes for a job's answer, to be given to spare afterwards.
func (c *copies) answerRoom(n uint64) (room []byte) {
	if last := len(c.spareAnswers) - 1; last >= 0 && n > 0 {
		room, c.spareAnswers = c.spareAnswers[last], c.spareAnswers[:last]
	}
	return slices.Grow(room[:0], int(n))[:n]
}

func (c *copies) spare(room []byte) {
	if cap(room) > 0 && len(c.spareAnswers) < 64 {
		c.spareAnswers = append(c.spareAnswers, room)
	}
}

// collect handles the jobs that the workers have finished, and reports whether there were any.
func (e *Engine) collect() (worked bool) {
	c := &e.copies
	if c.in.len()+c.out.len() == 0 {
		return false
	}
	for _, w := range [...]*workshop{&c.in, &c.out} {
		for done := w.worker.Done(); w.done != done; worked = true {
			w.done++
			e.follow(w.errands.pop())
		}
		w.submit()
	}
	if err := cmp.Or(c.in.worker.Err(), c.out.worker.Err()); err != nil {
		e.stop(fmt.Errorf("copy to or from the device heap: %w", err))
	}
	return worked
}

func (e *Engine) follow(done errand) {
	switch it := done.item; done.then {
	case thenAcknowledge:
		e.tellWatches(done.job.Records)
		e.delivered(done.delivery)
	case thenSend:
		e.sourceRead(it)
		e.touch(it.peer)
		if it.busy = false; it.dropped {
			e.recycle(it)
		}
	case thenLand:
		e.land(it)
	case thenRetire:
		e.performed(it, done.job.Answer)
		e.copies.spare(done.job.Answer)
		e.written(it, true)
	}
}
