package staging

import (
	"context"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/mem/words"
	"github.com/warprail/warprail/internal/proxy/scatter"
	"github.com/warprail/warprail/internal/proxy/wire"
)

type scatterer struct{ heap []byte }

// Scatter starts a worker that applies jobs to a host heap. Their records are all Scatter or Data.
func Scatter(heap []byte, policy idle.Policy) *Worker { return start(scatterer{heap}, policy) }

func (s scatterer) add(_ context.Context, job Job) {
	for records := job.Records; len(records) > 0; {
		var r wire.Record
		if r, records = wire.Split(records); r.Kind == wire.Scatter {
			scatter.Store(s.heap, r)
		} else {
			words.Store(s.heap[r.Offset:], r.Body)
		}
	}
}

func (scatterer) issue(context.Context)        {}
func (scatterer) full() bool                   { return true }
func (scatterer) finish(context.Context) error { return nil }
