package sim

import (
	"encoding/binary"
	"slices"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/proxy/apply"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// addressBits is how many bits of a device address lie below the GPU's number.
const addressBits = 32

// Bus is the address space that all GPUs of a run share.
type Bus struct {
	gpus   []*GPU
	pinned [][]byte
}

// Pin notes host memory that was pinned by one call. The driver refuses a copy that crosses its edge.
func (b *Bus) Pin(memory []byte) { b.pinned = append(b.pinned, memory) }

func (b *Bus) checkPinned(data []byte) {
	ends := func(b []byte) (start, end uintptr) {
		start = uintptr(unsafe.Pointer(unsafe.SliceData(b)))
		return start, start + uintptr(len(b))
	}
	from, to := ends(data)
	for _, memory := range b.pinned {
		if start, end := ends(memory); from < end && start < to && (from < start || end < to) {
			panic("a copy has left its pinned memory")
		}
	}
}

// GPU is device memory.
type GPU struct {
	Base   uint64 // the device address of Memory
	Memory []byte
	// NeedsFlush hides what a NIC writes until a job flushes it.
	NeedsFlush bool

	unflushed []nicWrite
}

type nicWrite struct{ dst, src []byte }

// NewGPU adds a GPU with that much memory.
func (b *Bus) NewGPU(size int) *GPU {
	gpu := &GPU{Base: uint64(len(b.gpus)+1) << addressBits, Memory: make([]byte, size)}
	b.gpus = append(b.gpus, gpu)
	return gpu
}

// Ordinal implements gpudirect.GPU.
func (*GPU) Ordinal() int { return 0 }

// PrepareRDMA implements gpudirect.GPU.
func (g *GPU) PrepareRDMA(uint64) (flush bool, err error) { return g.NeedsFlush, nil }

// ExportDMABuf implements gpudirect.GPU. Memory is registered by its address instead.
func (*GPU) ExportDMABuf(_, _ uint64) (fd int, err error) { return -1, errs.ErrNotSupported }

// FlushRDMA implements gpudirect.GPU.
func (g *GPU) FlushRDMA() error {
	g.flush()
	return nil
}

func (b *Bus) at(address uint64) []byte {
	gpu := b.gpus[address>>addressBits-1]
	return gpu.Memory[address-gpu.Base:]
}

func (g *GPU) writeFromNIC(dst, src []byte) {
	g.unflushed = append(g.unflushed, nicWrite{dst, slices.Clone(src)})
	if !g.NeedsFlush {
		g.flush()
	}
}

func (g *GPU) flush() {
	for _, w := range g.unflushed {
		copy(w.dst, w.src)
	}
	g.unflushed = nil
}

// CopyQueue is an apply.Queue that copies to or from a GPU. It runs one job in each turn, and
// only then touches the job's memory.
type CopyQueue struct {
	process *Process
	jobs    []apply.Job
	depth   int
	done    uint64
}

func newCopyQueue(p *Process, depth int, jitter time.Duration, run func(apply.Job)) *CopyQueue {
	q := &CopyQueue{process: p, depth: depth}
	var due time.Duration
	p.Poll(0, func() bool {
		if len(q.jobs) == 0 || p.now < due {
			return false
		}
		run(q.jobs[0])
		q.jobs = q.jobs[1:]
		q.done++
		pause := p.UpTo(jitter)
		due = p.now + pause
		p.After(pause, p.Wake)
		return true
	})
	return q
}

// ToDevice returns a queue into the process's GPU that holds depth jobs, and takes up to jitter for each.
func (b *Bus) ToDevice(p *Process, gpu *GPU, depth int, jitter time.Duration) *CopyQueue {
	return newCopyQueue(p, depth, jitter, func(job apply.Job) {
		if job.Flush {
			gpu.flush()
		}
		b.applyRecords(gpu, job)
		b.eachRun(job, func(device, host []byte) { copy(device, host) })
		if job.Length > 0 {
			copy(b.at(job.Address)[:job.Length], b.at(job.From))
		}
	})
}

// FromDevice is ToDevice for the other direction.
func (b *Bus) FromDevice(p *Process, depth int, jitter time.Duration) *CopyQueue {
	return newCopyQueue(p, depth, jitter, func(job apply.Job) {
		b.eachRun(job, func(device, host []byte) { copy(host, device) })
	})
}

func (b *Bus) eachRun(job apply.Job, move func(device, host []byte)) {
	b.checkPinned(job.Data)
	if len(job.Parts) == 0 && len(job.Data) > 0 {
		move(b.at(job.Address)[:len(job.Data)], job.Data)
	}
	data := job.Data
	for _, part := range job.Parts {
		move(b.at(job.Address + part.Offset)[:part.Length], data[:part.Length])
		data = data[part.Length:]
	}
}

func (b *Bus) applyRecords(gpu *GPU, job apply.Job) {
	le, response := binary.LittleEndian, job.Response
	for r := range job.Records.All {
		memory := b.at(job.Heap + r.Offset)
		response = response[copy(response[:r.ResponseSize()], memory):]
		switch r.Kind {
		case wire.Data, wire.Set:
			copy(memory, r.Body)
		case wire.Add:
			le.PutUint64(memory, le.Uint64(memory)+r.Word(0))
		case wire.Atomic:
			next := le.AppendUint64(nil, r.Op().Next(le.Uint64(memory)))
			copy(memory, next[:r.Op().Kind.Size()])
		case wire.Flush:
			gpu.flush()
		default: // the record stores nothing itself
		}
	}
}

// Submit queues a job, and returns false if the queue is full.
func (q *CopyQueue) Submit(job apply.Job) bool {
	if len(q.jobs) == q.depth {
		return false
	}
	q.jobs = append(q.jobs, job)
	q.process.Wake()
	return true
}

// Done counts the finished jobs.
func (q *CopyQueue) Done() uint64 { return q.done }

// Err is always nil.
func (q *CopyQueue) Err() error { return nil }

// Stalled is always zero.
func (q *CopyQueue) Stalled() time.Duration { return 0 }

// Stop does nothing, since the queue has no goroutine.
func (q *CopyQueue) Stop() {}
