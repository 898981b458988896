package rails

import (
	"errors"
	"sync"
	"sync/atomic"

	"github.com/warprail/warprail/internal/idle"
)

// pollers counts this process's spinning goroutines: the caller of each joined endpoint, and the
// workers that are neither paused nor asleep. Those of other processes are left to sched_yield.
var pollers struct{ endpoints, awakeWorkers atomic.Int32 }

var cores = int32(idle.Cores())

func oversubscribed() bool { return pollers.endpoints.Load()+pollers.awakeWorkers.Load() > cores }

// workerPool is an endpoint's workers: one for each rail after the first if the CPU moves the bytes,
// and otherwise none. Only the endpoint's caller uses it.
type workerPool struct {
	workers     []*worker
	goroutines  sync.WaitGroup
	doorbell    *doorbell
	ended       chan fragmentID // from the workers
	outstanding int             // fragments given to workers, and not yet taken from ended
	needsResume bool            // workers were paused by the caller, or have never run
}

// add starts a worker for the next rail. It begins paused.
func (p *workerPool) add(r *rail) (*worker, error) {
	w, err := newWorker(r, p.doorbell, p.ended)
	if err != nil {
		return nil, err
	}
	p.workers = append(p.workers, w)
	p.goroutines.Go(w.run)
	p.needsResume = true
	return w, nil
}

// workerOf returns the worker of the rail with that number, or nil if the caller drives that rail.
func (p *workerPool) workerOf(number int) *worker {
	if number == 0 || p.workers == nil {
		return nil
	}
	return p.workers[number-1]
}

// pauseAll gives the caller the use of every rail. The next Poll or Idle resumes the workers.
func (p *workerPool) pauseAll() {
	for _, w := range p.workers {
		w.requestPause()
	}
	for _, w := range p.workers {
		w.awaitPause()
	}
	p.needsResume = true
}

// close ends the workers, and waits for their goroutines.
func (p *workerPool) close() (err error) {
	p.pauseAll()
	for _, w := range p.workers {
		err = errors.Join(err, w.close())
	}
	p.goroutines.Wait()
	if p.doorbell != nil {
		err = errors.Join(err, p.doorbell.close())
	}
	return err
}
