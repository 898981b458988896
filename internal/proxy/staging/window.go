package staging

import "github.com/warprail/warprail/internal/proxy/wire"

// Beyond these limits the queue is quicker than the window, whose every read crosses the bus.
const (
	windowBytes   = 8 << 10 // of records and data
	windowAnswers = 256
	windowReads   = 8 // fences included
	// windowShare is what a job counts for in a batch, so that 64 of them end it.
	windowShare = arenaSize / 96
)

// fitsWindow reports whether a job is small, all for this PE's heap, and ours to apply.
func (in *inbound) fitsWindow(job Job) bool {
	own, n := in.own, uint64(len(job.Data))
	if own.Window == nil || job.Length > 0 || len(job.Parts) > 0 || len(job.Records)+len(job.Data) > windowBytes || len(job.Answer) > windowAnswers ||
		len(job.Records) > 0 && job.Heap != own.Base || n > 0 && (n > own.Size || job.Address-own.Base > own.Size-n) {
		return false
	}
	trips, owed := 0, uint64(0)
	for records := job.Records; len(records) > 0; {
		r, rest, err := wire.Next(records, own.Size)
		if err != nil || own.Shared && (r.Kind == wire.Add || r.Kind == wire.Atomic) {
			return false
		}
		if r.Kind != wire.Data {
			trips++
		}
		records, owed = rest, owed+r.Owed()
	}
	return trips <= windowReads && owed <= uint64(len(job.Answer))
}

// post applies a job through the window if it fits, and reports whether it did.
// Nothing may be under way on the queue.
func (in *inbound) post(job Job) bool {
	if !in.fitsWindow(job) {
		return false
	}
	in.taken += windowShare
	if in.flushed = false; job.Flush {
		in.flush()
	}
	for records, answer := job.Records, job.Answer; len(records) > 0 && in.err == nil; {
		var r wire.Record
		r, records, in.err = wire.Next(records, in.own.Size)
		in.postRecord(r, answer[:r.Owed()])
		answer = answer[r.Owed():]
	}
	if len(job.Data) > 0 && in.err == nil {
		in.fenceWindow()
		in.postBytes(job.Address-in.own.Base, job.Data)
	}
	return true
}

func (in *inbound) postRecord(r wire.Record, answer []byte) {
	switch r.Kind {
	case wire.Data:
		in.postBytes(r.Offset, r.Body)
	case wire.Fence:
		in.fenceWindow()
	case wire.Flush:
		in.flush()
	case wire.Set:
		in.fenceWindow()
		in.postBytes(r.Offset, r.Body)
	case wire.Get:
		in.readWindow(answer, r.Offset)
	case wire.Add, wire.Atomic:
		word := in.scratch[:reads(r)]
		in.readWindow(word, r.Offset)
		copy(answer, word)
		old := getWord(word)
		next := old + r.Word(0)
		if r.Kind == wire.Atomic {
			next = r.Op().Next(old)
		}
		if next != old {
			putWord(word, next)
			in.postBytes(r.Offset, word)
		}
	default: // a Pull, whose bytes are the job's Data
	}
}

func (in *inbound) postBytes(offset uint64, data []byte) {
	in.own.Window.Write(offset, data)
	in.posted = true
}

// readWindow is a fence too, since a read cannot pass earlier writes.
func (in *inbound) readWindow(dst []byte, offset uint64) {
	in.own.Window.Read(dst, offset)
	in.posted = false
}

func (in *inbound) fenceWindow() {
	if in.posted {
		in.own.Window.Fence()
		in.posted = false
	}
}
