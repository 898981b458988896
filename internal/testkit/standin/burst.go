package standin

import (
	"encoding/binary"
	"slices"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// playBurst plays the burst kernel. Each stage's lists go backwards, and take turns to go first.
func (g *GPU) playBurst(w *device.Work) {
	lists := (*cudrv.BurstLists)(unsafe.Pointer(&g.host(w.List, int(unsafe.Sizeof(cudrv.BurstLists{})))[0]))
	if lists.Stages[w.Count-1] != w.End {
		panic("a burst does not end with its last stage")
	}
	var start cudrv.Stage
	for i, end := range lists.Stages[:w.Count] {
		first, second := lists.Words[start.Words:end.Words], lists.Copies[start.Copies:end.Copies]
		if (w.Ticket/cudrv.TicketStep+uint64(i))%2 == 0 {
			first, second = second, first
		}
		for _, entries := range [...][]cudrv.Entry{first, second} {
			for _, e := range slices.Backward(entries) {
				g.playEntry(w, lists, e)
			}
		}
		start = end
	}
}

func (g *GPU) playEntry(w *device.Work, lists *cudrv.BurstLists, e cudrv.Entry) {
	heap := func(n, alignment uint64) []byte {
		if e.Offset()%alignment != 0 || n > 8*cudrv.MaxCopyWords {
			panic("an entry of a burst is misaligned, or too long")
		}
		return g.reach(w.Base+e.Offset(), int(n))[:n]
	}
	if w.WithinGPU != 0 && (e.Fetches() || e.Op() == cudrv.EntryCopyOut) {
		panic("a kernel has stored outside its GPU, with a fence that does not reach there")
	}
	switch n := e.Number(); e.Op() {
	case cudrv.EntryStore:
		if n >= 4 {
			store(task{dst: heap(n, n), word: device.Word{Value: e.Value, Size: uint32(n)}})
		} else {
			words.Store(heap(n, n), binary.LittleEndian.AppendUint64(nil, e.Value)[:n])
		}
	case cudrv.EntryCopyIn:
		words.Store(heap(8*n, 8), g.host(e.Value, int(8*n))[:8*n])
	case cudrv.EntryCopyOut:
		words.Load(g.host(e.Value, int(8*n))[:8*n], heap(8*n, 8))
	default:
		op := amo.Op{Kind: amo.Kind(e.Op()), Operand: e.Value, Comparand: lists.Results[n]}
		old := op.Apply(unsafe.Pointer(&heap(op.Kind.Size(), op.Kind.Size())[0]))
		if e.Fetches() {
			lists.Results[n] = old
		}
	}
}
