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

// fitsWindow reports whether a job is small, all for this PE's heap, and ours to apply.
func (in *inbound) fitsWindow(job Job) bool {
	own, n := in.own, uint64(len(job.Data))
	if own.Window == nil || job.Length > 0 || len(job.Parts) > 0 || len(job.Records)+len(job.Data) > windowBytes || len(job.Response) > windowResponse ||
		len(job.Records) > 0 && job.Heap != own.Base || n > 0 && (n > own.Size || job.Address-own.Base > own.Size-n) {
		return false
	}
	trips, fetched := 0, uint64(0)
	for r := range job.Records.All {
		if own.Shared && (r.Kind == wire.Add || r.Kind == wire.Atomic) {
			return false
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
		in.fenceWindow()
		in.writeWindow(job.Address-in.own.Base, job.Data)
	}
	return true
}

func (in *inbound) windowRecord(r wire.Record, response []byte) {
	switch r.Kind {
	case wire.Data:
		in.writeWindow(r.Offset, r.Body)
	case wire.Fence:
		in.fenceWindow()
	case wire.Flush:
		in.flush()
	case wire.Set:
		in.fenceWindow()
		in.writeWindow(r.Offset, r.Body)
	case wire.Get:
		in.readWindow(response, r.Offset)
	case wire.Add, wire.Atomic:
		word := in.scratch[:reads(r)]
		in.readWindow(word, r.Offset)
		copy(response, word)
		old := getWord(word)
		next := old + r.Word(0)
		if r.Kind == wire.Atomic {
			next = r.Op().Next(old)
		}
		if next != old {
			putWord(word, next)
			in.writeWindow(r.Offset, word)
		}
	default: // a RendezvousPut, whose bytes are the job's Data
	}
}

func (in *inbound) writeWindow(offset uint64, data []byte) {
	in.own.Window.Write(offset, data)
	in.unfenced = true
}

// readWindow is a fence too, since a read cannot pass earlier writes.
func (in *inbound) readWindow(dst []byte, offset uint64) {
	in.own.Window.Read(dst, offset)
	in.unfenced = false
}

func (in *inbound) fenceWindow() {
	if in.unfenced {
		in.own.Window.Fence()
		in.unfenced = false
	}
}
