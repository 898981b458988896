package apply

import (
	"bytes"
	"testing"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// Each case ends the last of some long messages of scattered words. A signal must find them all stored.
func TestWorkersTakeOnlyPuts(t *testing.T) {
	const messages, words = 8, 1200 // enough for a second worker
	ones := bytes.Repeat([]byte{0xff}, 8)
	for name, c := range map[string]struct {
		last      func(p *wire.Packer)
		scattered bool
	}{
		"a few bytes": {func(p *wire.Packer) { p.Data(3, []byte{1, 2}) }, true},
		"many bytes":  {func(p *wire.Packer) { p.Data(8, bytes.Repeat(ones, 500)) }, false},
		"a fence":     {func(p *wire.Packer) { p.Record(wire.Fence, 0) }, false},
		"a signal":    {func(p *wire.Packer) { p.Record(wire.Add, 0, 1) }, false},
	} {
		heap := make([]byte, 8+8*messages*words)
		queue := ToHost(heap, 2, 16, idle.For(1))
		var job Job
		for i := range uint64(messages) {
			var p wire.Packer
			buffer := make([]byte, 32<<10)
			p.Reset(buffer)
			for word := range uint64(words) {
				p.HostData(8*((i+1)*words-word), ones)
			}
			if i == messages-1 {
				c.last(&p)
			}
			summary, err := wire.Records(buffer[:p.Len()]).Check(wire.Host, wire.Bounds{Extent: uint64(len(heap))})
			must(t, err)
			job = Job{Records: buffer[:p.Len()], Scattered: IsScattered(p.Len(), summary)}
			queue.Submit(job)
		}
		for job.Scattered && queue.Done() < messages {
			idle.Yield()
		}
		if job.Scattered != c.scattered || queue.Done() != messages || !bytes.Equal(heap[8:], bytes.Repeat(ones, messages*words)) {
			t.Errorf("%s: scattered is %v, and %d jobs are done", name, job.Scattered, queue.Done())
		}
		queue.Stop()
	}
}
