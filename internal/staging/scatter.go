package staging

import (
	"context"
	"unsafe"

	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/scatter"
	"github.com/warprail/warprail/internal/wire"
)

type scatterer struct{ heap []byte }

// Scatter starts a worker that applies jobs to a host heap. Their records are all wire.Words.
func Scatter(heap []byte, policy idle.Policy) *Worker { return start(scatterer{heap}, policy) }

func (s scatterer) add(_ context.Context, job Job) {
	scatter.Words(unsafe.Pointer(&s.heap[0]), wire.Pairs(job.Records), wire.WordKey)
}

func (scatterer) issue(context.Context)        {}
func (scatterer) full() bool                   { return true }
func (scatterer) finish(context.Context) error { return nil }
