package apply

import (
	"context"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/proxy/wire"
)

const (
	// The queue takes about this long for a store, and for a copy or a read.
	storeCost, copyCost = time.Microsecond, 3 * time.Microsecond
	// launchCost is the least work for the queue that a kernel is worth.
	launchCost = 24 * time.Microsecond
	// maxKernelRun is the average length of a job's runs beyond which the copy engines are quicker than one block.
	maxKernelRun = 32 << 10
	// A kernel gets as long to begin as the queue would take, within these bounds.
	minLaunchWait, maxLaunchWait = 500 * time.Microsecond, 10 * time.Millisecond
)

// burst has one kernel apply successive jobs for the own heap, if they hold many operations. The queue takes the jobs
// if that kernel does not begin in time.
type burst struct {
	hasKernel bool
	plan      plan          // in the writes' arena, which it borrows while the queue is idle
	threshold time.Duration // the least cost that goes to the kernel
	minWait   time.Duration // the least time that the kernel gets to begin
}

// survey counts the leading jobs that the kernel can take, and reports whether they are worth its launch.
func (b *burst) survey(jobs []Job, heap uint64) (n int, worthKernel bool) {
	var cost time.Duration
	for ; b.hasKernel && n < len(jobs) && suitsBurst(&jobs[n], heap); n++ {
		job := &jobs[n]
		if len(job.Data) > 0 {
			cost += copyCost * time.Duration(max(len(job.Parts), 1))
		}
		var r wire.Record
		for records := job.Records; len(records) > 0 && cost < b.threshold; {
			records.Next(&r)
			if len(r.Body) > storeLimit || reads(r) > 0 {
				cost += copyCost
			} else {
				cost += storeCost
			}
		}
	}
	return n, n > 0 && cost >= b.threshold
}

// suitsBurst reports whether a job is for that heap alone, and whether the kernel should read its Data where that lies.
func suitsBurst(job *Job, heap uint64) bool {
	if job.Heap != heap || job.Length > 0 || plannedSize(job) > maxPlannedSize || len(job.Response) > wire.MaxResponse {
		return false
	}
	if len(job.Data) == 0 {
		return true
	}
	if job.Address < heap || job.Address-heap >= 1<<39 || len(job.Data) > maxKernelRun*max(len(job.Parts), 1) {
		return false
	}
	for address, data := range job.runs {
		if (address-uint64(uintptr(unsafe.Pointer(unsafe.SliceData(data)))))%8 != 0 {
			return false
		}
	}
	return true
}

// tryBurst offers the kernel as many of the jobs as fit in one plan, after all that is queued. It returns their
// number, and whether they are done.
func (in *inbound) tryBurst(ctx context.Context, jobs []Job) (n int, done bool) {
	if in.busy {
		in.drain(ctx)
	}
	p := &in.burst.plan
	for p.reset(in.own.Base); n < len(jobs) && in.err == nil && p.hasRoom(&jobs[n]); n++ {
		in.addToPlan(&jobs[n])
	}
	p.endStage()
	if in.err != nil || len(p.stages) == 0 || p.isContended() {
		return n, false
	}
	cost := storeCost*time.Duration(len(p.words)) + copyCost*time.Duration(len(p.copies))
	done, in.err = in.queue.TryBurst(ctx, p.burst(), max(in.burst.minWait, min(cost, maxLaunchWait)))
	if done {
		p.respond(jobs[:n])
		// The batch ends, so that its jobs are acknowledged while the next builds up.
		in.word, in.taken = noWord, arenaSize
	}
	return n, done
}

func (in *inbound) addToPlan(job *Job) {
	var dataAt uint64
	if len(job.Data) > 0 {
		dataAt, in.err = in.memory.GPU().PinnedAddress(job.Data)
	}
	if in.err != nil {
		return
	}
	flushes, err := in.burst.plan.addJob(job, dataAt)
	in.err = err
	if flushes {
		in.flush()
	}
}
