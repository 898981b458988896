package apply

import "github.com/warprail/warprail/internal/proxy/wire"

// Beyond these limits the queue is quicker than the window, whose every read crosses the bus.
const (
	windowBytes    = 8 << 10 // of records and data
	windowResponse = 256
	windowReads    = 8 // fences included
	// windowShare is what a job counts for in a batch, so that 64 of them end it.
	windowShare = arenaSize / 96
)

// fitsWindow reports whether a job is small, all for the windows onto this PE's heap, and ours to apply.
func (in *inbound) fitsWindow(job Job) bool {
	own, n := in.own, uint64(len(job.Data))
	if job.Length > 0 || len(job.Parts) > 0 || len(job.Records)+len(job.Data) > windowBytes || len(job.Response) > windowResponse ||
		len(job.Records) > 0 && job.Heap != own.Base || n > 0 && !own.Windows.covers(job.Address-own.Base, n) {
		return false
	}
	trips, fetched := 0, uint64(0)
	for r := range job.Records.All {
		if own.Shared && (r.Kind == wire.Add || r.Kind == wire.Atomic) {
			return false
		}
		for offset, n := range r.Spans {
			if !own.Windows.covers(offset, n) {
				return false
			}
		}
		if r.Kind != wire.Data {
			trips++
		}
		fetched += r.ResponseSize()
	}
	return trips <= windowReads && fetched <= uint64(len(job.Response))
}

// tryWindow applies a job through the window if it fits, and reports whether it did.
// Nothing may be under way on the queue.
func (in *inbound) tryWindow(job Job) bool {
	windows := in.own.Windows
	if windows == nil {
		return false
	}
	windows.mu.Lock()
	defer windows.mu.Unlock()
	if !in.fitsWindow(job) {
		return false
	}
	in.taken += windowShare
	in.flushed = false
	if job.Flush {
		in.flush()
	}
	for records, response := job.Records, job.Response; len(records) > 0 && in.err == nil; {
		var r wire.Record
		records.Next(&r)
		in.windowRecord(r, response[:r.ResponseSize()])
		response = response[r.ResponseSize():]
	}
	if len(job.Data) > 0 && in.err == nil {
		windows.fence()
		windows.write(job.Address-in.own.Base, job.Data)
	}
	return true
}

func (in *inbound) windowRecord(r wire.Record, response []byte) {
	switch windows := in.own.Windows; r.Kind {
	case wire.Data:
		windows.write(r.Offset, r.Body)
	case wire.Fence:
		windows.fence()
	case wire.Flush:
		in.flush()
	case wire.Set:
		windows.fence()
		windows.write(r.Offset, r.Body)
	case wire.Get:
		windows.read(response, r.Offset)
	case wire.Add, wire.Atomic:
		word := in.scratch[:reads(r)]
		windows.read(word, r.Offset)
		copy(response, word)
		old := getWord(word)
		var next uint64
		if r.Kind == wire.Atomic {
			next = r.Op().Next(old)
		} else {
			next = old + r.Word(0)
		}
		if next != old {
			putWord(word, next)
			windows.write(r.Offset, word)
		}
	default: // a RendezvousPut, whose bytes are the job's Data
	}
}

func (in *inbound) fenceWindow() {
	if windows := in.own.Windows; windows != nil {
		windows.mu.Lock()
		defer windows.mu.Unlock()
		windows.fence()
	}
}
