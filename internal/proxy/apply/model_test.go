package apply

import (
	"bytes"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy/wire"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

const modelSize = 256

// model draws jobs, and applies them one record at a time.
type model struct {
	*rig
	t         *rapid.T
	want      []byte // both heaps
	unfenced  []bool // bytes that a later put may not count on following
	spare     []byte // pinned
	responses [][]byte
}

// place draws where n bytes lie in both heaps. Half are among a few words, so that they meet.
func (m *model) place(heap, skew, n int) int {
	last := rapid.SampledFrom([]int{24, modelSize}).Draw(m.t, "reach")
	return heap*modelSize + rapid.IntRange(skew, min(skew+last, modelSize-n)).Draw(m.t, "at")
}

// write puts data in the model, after a fence if that is what makes it the later write.
func (m *model) write(at int, data []byte, fence func()) {
	for i := range data {
		if m.unfenced[at+i] {
			fence()
			clear(m.unfenced)
		}
	}
	m.change(at, data)
}

func (m *model) change(at int, data []byte) {
	for i, b := range data {
		m.want[at+i], m.unfenced[at+i] = b, true
	}
}

// record draws one for a job whose Heap is skew bytes into a heap, and returns its response.
func (m *model) record(p *wire.Packer, heap, skew int) []byte {
	t, origin := m.t, heap*modelSize+skew
	value := rapid.OneOf(rapid.Uint64Max(2), rapid.Uint64(), rapid.Just(^uint64(0)))
	kinds := []wire.Kind{wire.Data, wire.Data, wire.Data, wire.Data, wire.Get, wire.Get, wire.Atomic, wire.Atomic, wire.Atomic, wire.Add, wire.Set, wire.Fence, wire.Flush}
	switch kind := rapid.SampledFrom(kinds).Draw(t, "kind"); kind {
	case wire.Data:
		if rapid.Bool().Draw(t, "word") {
			at, word := m.place(heap, skew, 8)&^7, le.AppendUint64(nil, value.Draw(t, "value"))
			m.write(at, word, func() { p.Record(wire.Fence, 0) })
			p.Data(uint64(at-origin), word)
			break
		}
		data := rapid.SliceOfN(rapid.Byte(), 1, 48).Draw(t, "data")
		at := m.place(heap, skew, len(data))
		m.write(at, data, func() { p.Record(wire.Fence, 0) })
		p.Data(uint64(at-origin), data)
	case wire.Get:
		n := rapid.IntRange(1, 100).Draw(t, "length")
		at := m.place(heap, skew, n)
		p.Record(kind, uint64(at-origin), uint64(n))
		return bytes.Clone(m.want[at:][:n])
	case wire.Atomic:
		op := amo.Op{Operand: value.Draw(t, "operand"), Comparand: value.Draw(t, "comparand")}
		op.Kind = rapid.SampledFrom([]amo.Kind{amo.Add, amo.Add, amo.Fetch, amo.Swap, amo.CompareSwap, amo.And, amo.Or, amo.Xor}).Draw(t, "op") |
			rapid.SampledFrom([]amo.Kind{0, amo.Wide}).Draw(t, "width")
		if rapid.IntRange(0, 5).Draw(t, "float") == 0 { // of 1.5, whose sums are the same on every GPU unless they are NaNs
			op = rapid.SampledFrom([]amo.Op{
				{Kind: amo.FloatAdd | amo.Half, Operand: 0x3e00}, {Kind: amo.FloatAdd, Operand: 0x3fc0 << 16}, {Kind: amo.FloatAdd | amo.Wide, Operand: 0x3ff8 << 48},
			}).Draw(t, "add")
		}
		size := int(op.Kind.Size())
		at, fetch := m.place(heap, skew, 8)&^(size-1), rapid.Bool().Draw(t, "fetch")
		old, next := bytes.Clone(m.want[at:][:size]), make([]byte, size)
		if op.Kind&amo.FloatAdd == amo.FloatAdd && old[size-1]&0x7c == 0x7c { // it may be a NaN
			return nil
		}
		if rapid.Bool().Draw(t, "equal") {
			op.Comparand = getWord(old)
		}
		putWord(next, op.Next(getWord(old)))
		m.change(at, next)
		p.Atomic(uint64(at-origin), op, fetch)
		if fetch {
			return old
		}
	case wire.Set, wire.Add:
		at, v, next := m.place(heap, skew, 8)&^7, value.Draw(t, "value"), make([]byte, 8)
		p.Record(kind, uint64(at-origin), v)
		if kind == wire.Add {
			v += getWord(m.want[at:][:8])
		}
		putWord(next, v)
		clear(m.unfenced)
		m.change(at, next)
	default:
		p.Record(kind, 0)
		if kind == wire.Fence {
			clear(m.unfenced)
		}
	}
	return nil
}

// draw returns the next job, after one that only fences if it needs that.
func (m *model) draw() (jobs []Job) {
	t := m.t
	heap, skew := rapid.SampledFrom([]int{0, 0, 1}).Draw(t, "heap"), rapid.SampledFrom([]int{0, 0, 0, 8}).Draw(t, "skew")
	var response []byte
	job := m.job(heap, func(p *wire.Packer) {
		for range rapid.IntRange(0, 12).Draw(t, "records") {
			response = append(response, m.record(p, heap, skew)...)
		}
	})
	job.Heap += uint64(skew)
	if kind := rapid.IntRange(0, 5).Draw(t, "copy"); kind >= 4 {
		n, to := rapid.IntRange(1, 64).Draw(t, "length"), rapid.IntRange(0, 1).Draw(t, "to")
		at := m.place(to, 0, n)
		job.Address = m.heaps[to] + uint64(at%modelSize)
		data := rapid.SliceOfN(rapid.Byte(), n, n).Draw(t, "data")
		if kind == 4 {
			if rapid.Bool().Draw(t, "aligned alike") { // the pinned memory starts and ends on a word
				m.spare = m.spare[(at+len(m.spare))%8:]
			}
			job.Data, m.spare = append(m.spare[:0], data...), m.spare[n:]
		} else {
			from := m.place(1-to, 0, n)
			job.From, job.Length, data = m.heaps[1-to]+uint64(from%modelSize), uint64(n), m.want[from:][:n]
		}
		m.write(at, data, func() {
			if len(job.Records) == 0 { // otherwise the copy follows them, and all before
				jobs = append(jobs, m.job(1, func(p *wire.Packer) { p.Record(wire.Fence, 0) }))
				m.responses = append(m.responses, nil)
			}
		})
	}
	m.responses = append(m.responses, response)
	return append(jobs, job)
}

func checkModel(t *testing.T, r *rig) {
	arena, view, ops := r.writes.arena, r.view.bytes, r.atomics.ops
	rapid.Check(t, func(t *rapid.T) {
		r.writes.arena, r.view.bytes, r.atomics.ops = arena, view, ops
		if rapid.Bool().Draw(t, "cramped") { // buffers that often run out
			r.writes.arena, r.view.bytes, r.atomics.ops = arena[:200:200], view[:256:256], ops[:0:min(3, cap(ops))]
		}
		// Any word may go to the kernel, and the kernel may be withdrawn as it begins.
		r.burst.threshold = rapid.SampledFrom([]time.Duration{0, 0, launchCost}).Draw(t, "worth")
		r.burst.minWait = rapid.SampledFrom([]time.Duration{0, 10 * time.Microsecond, time.Second}).Draw(t, "grace")
		m := &model{rig: r, t: t, want: make([]byte, 2*modelSize), unfenced: make([]bool, 2*modelSize), spare: r.pinned}
		for i := range m.want {
			m.want[i] = byte(i*7 + i>>8)
		}
		r.fill(t, m.want)
		var jobs []Job
		for range rapid.IntRange(1, 10).Draw(t, "jobs") {
			jobs = append(jobs, m.draw()...)
		}
		ends := rapid.SliceOfN(rapid.IntRange(0, 7), len(jobs), len(jobs)).Draw(t, "ends")
		for i, job := range jobs {
			r.add(r.ctx, job)
			switch ends[i] {
			case 6:
				r.issue(r.ctx)
			case 7:
				r.run(t)
			}
		}
		r.run(t)
		for i, job := range jobs {
			if !bytes.Equal(job.Response, m.responses[i]) {
				t.Fatalf("job %d was answered\n%x, want\n%x", i, job.Response, m.responses[i])
			}
		}
		if got := r.contents(t); !bytes.Equal(got, m.want) {
			t.Fatalf("the heaps hold\n%x, want\n%x", got, m.want)
		}
	})
}

func TestJobsMatchASerialModel(t *testing.T) {
	for name, m := range modes {
		t.Run(name, func(t *testing.T) { checkModel(t, newRig(t, m, modelSize)) })
	}
}

// onGPU runs a test for each agent, with both heaps on a real GPU.
func onGPU(t *testing.T, size uint64, test func(*testing.T, *rig)) {
	gpu, err := device.Open(0)
	testenv.Need(t, "gpu", err)
	for _, name := range []string{"worker", "shared"} {
		t.Run(name, func(t *testing.T) { test(t, rigOn(t, gpu, gpu, modes[name], size)) })
	}
}

func TestGPUJobsMatchASerialModel(t *testing.T) { onGPU(t, modelSize, checkModel) }
