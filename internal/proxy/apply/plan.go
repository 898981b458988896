package apply

import (
	"encoding/binary"
	"math/bits"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

const (
	// maxPlannedSize is the greatest plannedSize that an empty plan has room for.
	maxPlannedSize = 128 << 10
	// maxWordPut is the longest put that becomes stores. Each copy takes a warp for two trips over the bus.
	maxWordPut = 512
	// lineSize aligns the bytes of a copy, since reads of one line take turns.
	lineSize = 128
)

// plan turns jobs into the lists of a burst. The kernel runs each stage in any order, so a stage ends at a fence, and
// before an operation that must follow one of the stage's own. Signals wait for the end of their stage, and then form
// one of their own. So any number of puts with signals take two stages.
type plan struct {
	arena   []byte // pinned: the lists, and then the bytes of the copies
	address uint64
	lists   *cudrv.BurstLists
	heap    uint64

	stages        []cudrv.Stage
	words, copies []cudrv.Entry
	results, used int // how many of the lists' results, and of the arena's bytes, are taken
	signals       []cudrv.Entry
	fetches       []fetch
	footprint     footprint // of the open stage and its signals
	conflicts     int       // stages that an operation has ended
}

// fetch is where in the arena the next bytes of the jobs' responses will be.
type fetch struct {
	at, length uint32
	ahead      uint64 // what the adds that were merged ahead of this one add to it
}

func (p *plan) init(arena []byte, address uint64) {
	p.arena, p.address, p.lists = arena, address, (*cudrv.BurstLists)(unsafe.Pointer(&arena[0]))
	p.footprint.init()
}

func (p *plan) reset(heap uint64) {
	p.heap, p.stages, p.words, p.copies = heap, p.lists.Stages[:0], p.lists.Words[:0], p.lists.Copies[:0]
	p.results, p.used, p.fetches, p.conflicts = 0, int(unsafe.Sizeof(*p.lists)), p.fetches[:0], 0
}

// plannedSize bounds the bytes that a job's operations would take as records of 16 bytes. Its Data stays where it is.
func plannedSize(job *Job) int {
	return len(job.Records) + 16*len(job.Data)/(8*cudrv.MaxCopyWords) + 32*(len(job.Parts)+1)
}

// hasRoom allows for the worst: records of 16 bytes, each of which takes 4 words, 2 stages, a result, or a copy and its line.
func (p *plan) hasRoom(job *Job) bool {
	size := plannedSize(job)
	return len(p.words)+len(p.signals)+size/4 <= cap(p.words) &&
		len(p.stages)+size/8+2 <= cap(p.stages) &&
		p.results+size/16 <= len(p.lists.Results) &&
		len(p.copies)+size/16+len(job.Response)/(8*cudrv.MaxCopyWords) <= cap(p.copies) &&
		p.used+size/16*(lineSize+16)+len(job.Response) <= len(p.arena)
}

// isContended reports whether most operations wait for the one before. The queue is quicker with those, since it reads
// a word once, and stores only its last value.
func (p *plan) isContended() bool {
	const least, operationsPerStage = 16, 8
	return p.conflicts > least && p.conflicts*operationsPerStage > len(p.words)+len(p.copies)
}

func (p *plan) burst() device.Burst {
	return device.Burst{Lists: p.address, Base: p.heap, Stages: p.stages, Fetches: p.results+len(p.fetches) > 0}
}

// addJob takes a job for which there is room, and reports whether it asks for a flush. Kernels see its Data at dataAt.
func (p *plan) addJob(job *Job, dataAt uint64) (flushes bool, err error) {
	var r wire.Record
	var updates wire.Updates
	room := uint64(len(job.Response))
	for records := job.Records; len(records) > 0; {
		if p.footprint.isBlank() {
			records = records[p.putWords(records):]
			if len(records) == 0 {
				break
			}
		}
		if records.NextUpdates(&updates) {
			p.update(&updates)
			continue
		}
		records.Next(&r)
		fetched := r.ResponseSize()
		if fetched > room {
			return false, errShortResponse
		}
		room -= fetched
		switch r.Kind {
		case wire.Atomic:
			p.atomic(r.Offset, r.Op(), fetched != 0)
		case wire.Get:
			p.get(r.Offset, fetched)
		case wire.Data:
			p.put(r.Offset, r.Body)
		case wire.Set, wire.Add:
			p.signal(r.Offset, r.Word(0), r.Kind == wire.Add)
		case wire.Fence:
			p.endStage()
		case wire.Flush:
			flushes = true
		default: // a RendezvousPut or its Parts, whose bytes are the job's Data
		}
	}
	if len(job.Data) > 0 {
		for address, data := range job.runs {
			offset := address - p.heap
			p.useRange(offset, uint64(len(data)), true)
			skipped, whole := p.storeEdges(offset, data)
			p.addCopies(cudrv.EntryCopyIn, offset+skipped, uint64(len(whole))/8, dataAt+skipped)
			dataAt += uint64(len(data))
		}
	}
	return flushes || job.Flush, nil
}

// endStage ends the open stage, and adds that of its signals.
func (p *plan) endStage() {
	p.markEnd()
	p.words, p.signals = append(p.words, p.signals...), p.signals[:0]
	p.markEnd()
	p.footprint.clear()
}

func (p *plan) markEnd() {
	var last cudrv.Stage
	if len(p.stages) > 0 {
		last = p.stages[len(p.stages)-1]
	}
	if end := (cudrv.Stage{Words: uint32(len(p.words)), Copies: uint32(len(p.copies))}); end != last {
		p.stages = append(p.stages, end)
	}
}

func (p *plan) endStageForConflict() {
	p.conflicts++
	p.endStage()
}

// putWords is the quick way for the wire.Words that records start with, in a blank stage. It returns their length.
func (p *plan) putWords(records []byte) int {
	const anyHeap = 1 << 40
	pairs := wire.Words(records, anyHeap)
	if len(pairs) == 0 {
		return 0
	}
	entries, head := p.words[len(p.words):][:len(pairs)], cudrv.NewEntry(cudrv.EntryStore, 0, 8, 0).Head
	lowest, highest := ^uint64(0), uint64(0)
	for i := range pairs {
		offset := pairs[i][0] ^ wire.WordKey
		entries[i] = cudrv.Entry{Head: head | offset, Value: pairs[i][1]}
		lowest, highest = min(lowest, offset), max(highest, offset)
	}
	p.words = p.words[:len(p.words)+len(pairs)]
	p.footprint.addLoosePuts(lowest, highest+8-lowest)
	return len(pairs) * wire.WordSize
}

func (p *plan) put(offset uint64, data []byte) {
	switch n := uint64(len(data)); {
	case n == 0:
		return
	case n <= maxWordPut && p.footprint.isBlank():
		p.footprint.addLoosePuts(offset, n)
	case offset%8+n <= 8:
		p.useWord(offset, n, byStore)
	default:
		p.useRange(offset, n, true)
	}
	skipped, whole := p.storeEdges(offset, data)
	offset += skipped
	if len(whole) > maxWordPut {
		copy(p.arena[p.copyThroughArena(cudrv.EntryCopyIn, offset, uint64(len(whole))/8):], whole)
		return
	}
	entries, first := p.words[len(p.words):][:len(whole)/8], cudrv.NewEntry(cudrv.EntryStore, offset, 8, 0).Head
	for i := range entries {
		entries[i] = cudrv.Entry{Head: first + 8*uint64(i), Value: binary.LittleEndian.Uint64(whole[8*i:])}
	}
	p.words = p.words[:len(p.words)+len(entries)]
}

// storeEdges stores the bytes of a put that fill no aligned word. It returns the others, and how many precede them.
func (p *plan) storeEdges(offset uint64, data []byte) (skipped uint64, whole []byte) {
	skipped = min(-offset%8, uint64(len(data)))
	whole = data[skipped:][:(uint64(len(data))-skipped)&^7]
	end := skipped + uint64(len(whole))
	p.storeEdge(offset, data[:skipped])
	p.storeEdge(offset+end, data[end:])
	return skipped, whole
}

// storeEdge stores under 8 bytes, in the widest aligned words.
func (p *plan) storeEdge(offset uint64, data []byte) {
	for len(data) > 0 {
		size := min(uint64(1)<<bits.TrailingZeros64(offset|8), 1<<(bits.Len(uint(len(data)))-1))
		p.words = append(p.words, cudrv.NewEntry(cudrv.EntryStore, offset, size, getWord(data[:size])))
		offset, data = offset+size, data[size:]
	}
}

// copyThroughArena copies that many aligned words, and returns their place in the arena.
func (p *plan) copyThroughArena(op, offset, words uint64) (at int) {
	at = (p.used + lineSize - 1) &^ (lineSize - 1)
	p.used = at + 8*int(words)
	p.addCopies(op, offset, words, p.address+uint64(at))
	return at
}

// addCopies copies aligned words between the heap and a pinned address.
func (p *plan) addCopies(op, offset, words, pinned uint64) {
	for done := uint64(0); done < words; done += cudrv.MaxCopyWords {
		p.copies = append(p.copies, cudrv.NewEntry(op, offset+8*done, min(words-done, cudrv.MaxCopyWords), pinned+8*done))
	}
}

// get reads the aligned words that hold the bytes. No heap ends within one.
func (p *plan) get(offset, n uint64) {
	var at int
	if lead := offset % 8; lead+n <= 8 {
		p.useWord(offset, n, byRead)
		p.words = append(p.words, cudrv.NewEntry(uint64(amo.Fetch|amo.Wide), offset-lead, 0, 0))
		at = p.resultOf(&p.words[len(p.words)-1])
	} else {
		p.useRange(offset, n, false)
		at = p.copyThroughArena(cudrv.EntryCopyOut, offset-lead, (lead+n+7)/8)
	}
	p.fetches = append(p.fetches, fetch{at: uint32(at) + uint32(offset%8), length: uint32(n)})
}

// resultOf has an entry fetch, and returns where in the arena its result will be.
func (p *plan) resultOf(e *cudrv.Entry) int {
	if !e.Fetches() {
		e.FetchInto(uint64(p.results))
		p.results++
	}
	return int(unsafe.Offsetof(p.lists.Results)) + 8*int(e.Number())
}

// atomic takes an atomic. A stage's integer adds to one word become one.
func (p *plan) atomic(offset uint64, op amo.Op, fetches bool) {
	entry, size, base := cudrv.NewEntry(uint64(op.Kind), offset, 0, 0), op.Kind.Size(), op.Kind&^amo.Wide
	who, index := byEntry(len(p.words)), len(p.words)
	if base == amo.Fetch {
		who = byRead
	}
	if earlier := p.footprint.useWord(offset, size, who); earlier != unused {
		if i, ok := earlier.entry(); ok && base == amo.Add && p.words[i].Offset() == offset && p.words[i].Op() == entry.Op() {
			index = i
		} else {
			p.endStageForConflict()
			p.atomic(offset, op, fetches) // the stage is empty now
			return
		}
	} else {
		p.words = append(p.words, entry)
	}
	e := &p.words[index]
	if fetches {
		p.fetches = append(p.fetches, fetch{at: uint32(p.resultOf(e)), length: uint32(size), ahead: e.Value})
	}
	if base == amo.CompareSwap {
		binary.NativeEndian.PutUint64(p.arena[p.resultOf(e):], op.Comparand)
	}
	e.Value += op.Operand
}

// update is the quick way for atomics of one kind that do not fetch.
func (p *plan) update(u *wire.Updates) {
	for next := 0; next < u.Len; next++ {
		if u.Kind&^amo.Wide != amo.Fetch {
			n := p.footprint.useFreshWords(u, next, byEntry(len(p.words)))
			entries := p.words[len(p.words):][:n]
			for i := range entries {
				entries[i] = cudrv.NewEntry(uint64(u.Kind), u.Offset(next+i), 0, u.Operand(next+i))
			}
			p.words, next = p.words[:len(p.words)+n], next+n
		}
		if next < u.Len {
			p.atomic(u.Offset(next), amo.Op{Kind: u.Kind, Operand: u.Operand(next)}, false)
		}
	}
}

// signal takes a signal. A stage's signals to one word become one.
func (p *plan) signal(offset, value uint64, add bool) {
	entry := cudrv.NewEntry(cudrv.EntryStore, offset, 8, value)
	if add {
		entry = cudrv.NewEntry(uint64(amo.Add|amo.Wide), offset, 0, value)
	}
	if p.footprint.isFull() {
		p.endStage()
	}
	switch i := p.footprint.signalWord(offset, len(p.signals)); {
	case i == len(p.signals):
		p.signals = append(p.signals, entry)
	case add:
		p.signals[i].Value += value
	default:
		p.signals[i] = entry
	}
}

// useWord enters bytes within an aligned word in a stage that they do not conflict with.
func (p *plan) useWord(offset, n uint64, who user) {
	for p.footprint.useWord(offset, n, who) != unused {
		p.endStageForConflict()
	}
}

// useRange is useWord for any bytes.
func (p *plan) useRange(offset, n uint64, writes bool) {
	for !p.footprint.useRange(offset, n, writes) {
		p.endStageForConflict()
	}
}

// respond fills the jobs' responses, once the kernel has run.
func (p *plan) respond(jobs []Job) {
	var response []byte
	for _, f := range p.fetches {
		for ; len(response) == 0; jobs = jobs[1:] {
			response = jobs[0].Response
		}
		if fetched := p.arena[f.at:][:f.length]; f.length == 8 || f.length == 4 {
			putWord(response[:f.length], getWord(fetched)+f.ahead)
		} else {
			copy(response, fetched)
		}
		response = response[f.length:]
	}
}
