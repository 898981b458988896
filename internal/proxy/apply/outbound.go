package apply

import (
	"context"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/idle"
)

// outbound is the batcher behind FromDevice.
type outbound struct {
	queue *device.Queue
	bytes int
}

// FromDevice starts a queue that fills each job's Data from its Address.
func FromDevice(m *device.Memory, policy idle.Policy) (Queue, error) {
	queue, err := m.NewQueue(policy)
	if err != nil {
		return nil, err
	}
	return start(&outbound{queue: queue}, policy), nil
}

func (o *outbound) add(_ context.Context, job Job) {
	if len(job.Parts) > 0 {
		o.queue.CopyParts(job.Data, job.Address, job.Parts, false)
	} else {
		o.queue.CopyOut(job.Data, job.Address)
	}
	o.bytes += len(job.Data)
}

func (o *outbound) issue(ctx context.Context) {
	_ = o.queue.Start(ctx) // finish gets the error again
}

// full keeps batches short, so that the fabric can start on the first fragment of a long put.
func (o *outbound) full() bool { return o.bytes >= 1<<20 }

func (o *outbound) finish(ctx context.Context) error {
	o.bytes = 0
	return o.queue.Wait(ctx)
}
