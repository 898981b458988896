package apply

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/wire"
)

const (
	arenaSize = 6 << 20
	viewSize  = 4 * wire.MaxResponse
	listSize  = 4096 // atomics for the GPU
	noWord    = ^uint64(0)
)

// DeviceHeap is a PE's own device heap, and the ways into it.
type DeviceHeap struct {
	Base, Size uint64
	Reserve    uint64               // the offset of every device heap's reserve, before which there may be no memory
	Inline     *ring.InlineDelivery // may be nil
	Windows    *Windows             // may be nil
	Shared     bool                 // kernels apply atomics to every heap themselves, so ours are the GPU's too
	OneGPU     bool                 // every mapped heap is on this PE's GPU
}

// inbound is the batcher behind ToDevice. A small job that finds the queue idle may go through the window or by
// inline delivery. The rest form groups, of jobs that were all submitted before any was begun: no kernel
// can have answered one record of a group and so caused another, which lets a group read ahead.
type inbound struct {
	own     DeviceHeap
	queue   *device.Queue
	memory  *device.Memory
	writes  writes
	view    view
	atomics atomicList
	burst   burst

	group   []Job
	flushed bool // once does for a group, which was submitted after the writes that it covers
	// The group's last signal, whose value stands for the next add.
	word, value uint64
	signals     []uint64 // the words of those queued since the last fence or other write

	taken   int     // bytes of jobs in this batch
	busy    bool    // the queue has work that was not waited for
	scratch [8]byte // a word on its way through the window
	err     error
}

// ToDevice starts a queue that applies jobs to device memory.
func ToDevice(m *device.Memory, own DeviceHeap, policy idle.Policy) (Queue, error) {
	in, err := newInbound(m, own, policy)
	if err != nil {
		return nil, err
	}
	return start(in, policy), nil
}

func newInbound(m *device.Memory, own DeviceHeap, policy idle.Policy) (*inbound, error) {
	pinned, err := m.Map(arenaSize + viewSize)
	if err != nil {
		return nil, err
	}
	in := &inbound{own: own, memory: m, view: view{reserve: own.Reserve}}
	in.writes.arena, in.view.bytes = pinned.Bytes[:arenaSize:arenaSize], pinned.Bytes[arenaSize:]
	in.queue, err = m.NewQueue(policy)
	if err != nil {
		return nil, err
	}
	in.queue.OneGPU = own.OneGPU
	if own.Shared { // no peer sends messages, so there are no bursts
		in.atomics, err = newAtomicList(m)
	} else {
		in.burst = burst{hasKernel: m.PrepareAtomics() == nil, threshold: launchCost, minWait: minLaunchWait}
		in.burst.plan.init(in.writes.arena, pinned.Address)
	}
	return in, err
}

func (in *inbound) add(ctx context.Context, job Job) {
	if in.err != nil {
		return
	}
	if !in.busy && len(in.group) == 0 {
		if in.tryWindow(job) {
			return
		}
		// The window, inline delivery and the queue are separate paths, which keep no order among them.
		in.fenceWindow()
		if in.tryInline(ctx, job) {
			return
		}
	}
	in.taken += len(job.Records) + len(job.Response) + len(job.Data) + int(job.Length)
	in.group = append(in.group, job)
}

func (in *inbound) issue(ctx context.Context) {
	in.word, in.flushed = noWord, false
	taken := 0 // jobs that are queued or done
	for i := 0; i < len(in.group) && in.err == nil; {
		n, worthKernel := in.burst.survey(in.group[i:], in.own.Base)
		if !worthKernel || !in.queue.CanBurst() {
			i += max(n, 1)
			continue
		}
		in.enqueue(ctx, in.group[taken:i])
		taken = i
		n, done := in.tryBurst(ctx, in.group[i:i+n])
		i += n
		if done {
			taken = i
		}
	}
	in.enqueue(ctx, in.group[taken:])
	if in.err == nil {
		in.err = in.queue.Start(ctx)
	}
	clear(in.group)
	in.group = in.group[:0]
}

// enqueue gives jobs to the queue.
func (in *inbound) enqueue(ctx context.Context, jobs []Job) {
	for i := 0; i < len(jobs) && in.err == nil; i++ {
		if jobs[i].Flush {
			in.flush()
		}
		in.records(ctx, jobs[i:])
		if in.err == nil {
			in.copy(&jobs[i])
		}
	}
}

// records applies those of the first job. What is left of that and the other jobs is read ahead.
func (in *inbound) records(ctx context.Context, jobs []Job) {
	heap, response := jobs[0].Heap, jobs[0].Response
	for here := jobs[0].Records; len(here) > 0 && in.err == nil; {
		rest := here
		var r wire.Record
		rest.Next(&r)
		switch address := heap + r.Offset; r.Kind {
		case wire.Data:
			in.put(ctx, heap, address, r.Body)
		case wire.Fence:
			in.fence()
		case wire.Flush:
			in.flush()
		case wire.Set:
			in.signal(address, r.Word(0))
		case wire.Add, wire.Get, wire.Atomic:
			fetched := r.ResponseSize()
			if fetched > uint64(len(response)) {
				in.err = errShortResponse
				return
			}
			in.access(ctx, r, response[:fetched], here, jobs)
			response = response[fetched:]
		default: // a RendezvousPut or its Parts, whose bytes are the job's Data
		}
		here = rest
	}
}

var errShortResponse = errors.New("a job has too little room for its response")

// access applies a record that depends on what is in memory. It starts here, in the first job.
func (in *inbound) access(ctx context.Context, r wire.Record, response []byte, here wire.Records, jobs []Job) {
	heap := jobs[0].Heap
	address := heap + r.Offset
	switch {
	case in.own.Shared && r.Kind == wire.Add:
		in.fence()
		in.queueAtomic(ctx, address, amo.Op{Kind: amo.Add | amo.Wide, Operand: r.Word(0)}, nil)
		return
	case in.own.Shared && r.Kind == wire.Atomic:
		in.queueAtomic(ctx, address, r.Op(), response)
		return
	case in.view.open():
	case r.Kind == wire.Add && in.word == address:
		in.signal(address, in.value+r.Word(0))
		return
	default:
		in.readAhead(ctx, here, jobs)
		if in.err != nil {
			return
		}
	}
	seen := in.view.take()
	copy(response, seen)
	switch old := getWord(seen); r.Kind {
	case wire.Add:
		in.signal(address, old+r.Word(0))
	case wire.Atomic:
		if next := r.Op().Next(old); next != old {
			putWord(seen, next)
			in.update(ctx, heap, address, seen)
		}
	default:
	}
}

// copy queues a job's Data or its copy between devices.
func (in *inbound) copy(job *Job) {
	if len(job.Data) == 0 && job.Length == 0 {
		return
	}
	if len(job.Records) > 0 {
		in.fence()
	}
	if job.Length > 0 {
		in.copyOnDevice(job)
		return
	}
	for address, data := range job.runs {
		in.beforeWrite(address, uint64(len(data)))
	}
	in.writes.barrier(in.queue)
	for address, data := range job.runs {
		in.view.patch(address, data)
	}
	if len(job.Parts) > 0 {
		in.queue.CopyParts(job.Data, job.Address, job.Parts, true)
	} else {
		in.queue.CopyIn(job.Address, job.Data)
	}
}

// copyOnDevice queues a job's copy between device addresses. Successive ones have no barrier between them, so
// that one kernel takes them all.
func (in *inbound) copyOnDevice(job *Job) {
	in.beforeWrite(job.From, job.Length) // it must follow the atomics on what it reads too
	in.beforeWrite(job.Address, job.Length)
	in.writes.merge(in.queue)
	in.writes.follow(in.queue)
	if job.Gets {
		in.queue.Get(job.Address, job.From, job.Length)
	} else {
		in.queue.Copy(job.Address, job.From, job.Length)
	}
}

func (in *inbound) flush() {
	if !in.flushed && in.err == nil {
		in.err, in.flushed = in.memory.FlushRDMA(), true
	}
}

func (in *inbound) fence() {
	in.signals = in.signals[:0]
	in.writes.barrier(in.queue)
	in.atomics.fence()
}

// beforeWrite queues the atomics that a write must follow, and forgets a value that it replaces.
func (in *inbound) beforeWrite(address, n uint64) {
	if len(in.signals) > 1 { // it follows all but the last
		in.writes.barrier(in.queue)
	}
	in.signals = in.signals[:0]
	if in.atomics.precedes(address, n) {
		in.launchAtomics()
	}
	if address < in.word+8 && in.word < address+n {
		in.word = noWord
	}
	in.busy = true
}

func (in *inbound) put(ctx context.Context, heap, address uint64, data []byte) {
	if len(data) > 0 {
		in.view.patch(address, data)
		in.gather(ctx, heap, address, data)
	}
}

// update writes back a word of the view. It is read when the writes are merged, so that only its
// last value before a fence is stored.
func (in *inbound) update(ctx context.Context, heap, address uint64, word []byte) {
	if in.writes.endsWith(word) {
		return
	}
	in.gather(ctx, heap, address, word)
	in.writes.follow(in.queue)
}

func (in *inbound) gather(ctx context.Context, heap, address uint64, data []byte) {
	if !in.writes.fits(len(data)) {
		in.drain(ctx)
		if in.err != nil {
			return
		}
	}
	in.beforeWrite(address, uint64(len(data)))
	in.writes.add(in.queue, heap, address, data)
}

// signal stores a word after all earlier writes. Successive signals to different words share one barrier.
func (in *inbound) signal(address, value uint64) {
	const longestRun = 64
	if n := len(in.signals); n == 0 || n == longestRun || in.own.Shared || slices.Contains(in.signals, address) {
		in.fence()
		in.beforeWrite(address, 8)
	}
	in.signals, in.busy = append(in.signals, address), true
	in.writes.store(in.queue, address, value)
	var word [8]byte
	putWord(word[:], value)
	in.view.patch(address, word[:])
	in.word, in.value = address, value
}

// drain waits for everything so far, which frees the arena and the list. After an error it starts nothing, since
// a signal's data may have been dropped, and frees nothing, since a copy may still be under way.
func (in *inbound) drain(ctx context.Context) {
	if in.err != nil {
		return
	}
	in.launchAtomics()
	in.writes.barrier(in.queue)
	in.err = in.queue.Wait(ctx)
	if in.err == nil {
		in.atomics.collect()
		in.writes.used, in.busy = 0, false
	}
}

func (in *inbound) full() bool { return in.taken >= arenaSize*2/3 }

func (in *inbound) finish(ctx context.Context) error {
	in.fenceWindow()
	if in.busy {
		in.drain(ctx)
	}
	in.taken = 0
	return in.err
}

// getWord returns the value of a word of 1, 2, 4 or 8 bytes, and zero for other lengths.
func getWord(word []byte) uint64 {
	switch len(word) {
	case 8:
		return binary.LittleEndian.Uint64(word)
	case 4:
		return uint64(binary.LittleEndian.Uint32(word))
	case 2:
		return uint64(binary.LittleEndian.Uint16(word))
	case 1:
		return uint64(word[0])
	}
	return 0
}

// putWord fills a word of 2, 4 or 8 bytes.
func putWord(word []byte, value uint64) {
	switch len(word) {
	case 2:
		binary.LittleEndian.PutUint16(word, uint16(value))
	case 4:
		binary.LittleEndian.PutUint32(word, uint32(value))
	default:
		binary.LittleEndian.PutUint64(word, value)
	}
}

// interval is the least range of addresses that covers some others. The zero value covers none.
type interval struct{ start, end uint64 }

func (v interval) with(address, n uint64) interval {
	if v.end == 0 {
		return interval{address, address + n}
	}
	return interval{min(v.start, address), max(v.end, address+n)}
}

func (v interval) meets(address, n uint64) bool { return address < v.end && v.start < address+n }
