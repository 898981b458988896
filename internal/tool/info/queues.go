package info

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/topology"
)

// Queue says whether one placement of the command ring works on some GPUs.
type Queue struct {
	Placement string `json:"home"`
	GPUs      []int  `json:"gpus"` // ordinals; empty if there is no GPU
	Available bool   `json:"available"`
	Reason    string `json:"reason,omitempty"`
}

// queues tries each placement on each GPU, and gives one entry to the GPUs that have the same outcome.
func queues(gpus []GPU, try func(ordinal int, placement string) error) (all []Queue) {
	for _, placement := range config.Queues {
		if len(gpus) == 0 {
			all = append(all, Queue{Placement: placement, GPUs: []int{}, Reason: "there is no GPU"})
		}
		for _, g := range gpus {
			q := Queue{Placement: placement, Available: true}
			if err := try(g.Ordinal, placement); err != nil {
				q.Available, q.Reason = false, err.Error()
			}
			i := slices.IndexFunc(all, func(other Queue) bool { return other.Placement == placement && other.Reason == q.Reason })
			if i < 0 {
				i, all = len(all), append(all, q)
			}
			all[i].GPUs = append(all[i].GPUs, g.Ordinal)
		}
	}
	return all
}

func tryQueue(ordinal int, placement string) error {
	gpu, err := device.Open(ordinal)
	if err != nil {
		return err
	}
	memory, err := device.NewMemory(gpu, 10*time.Second)
	if err != nil {
		return err
	}
	_, err = ring.New(context.Background(), memory, ring.Options{Slots: ring.DefaultSlots, Placement: placement})
	return errors.Join(err, memory.Close())
}

func (r Report) writeQueues(p *page) {
	p.WriteString("\nQueues\n")
	for _, q := range r.Queues {
		where, text := "", "available"
		if len(q.GPUs) > 0 {
			where = "GPU " + topology.CPUs(q.GPUs).String() + ": "
		}
		if !q.Available {
			text = "unavailable: " + q.Reason
		}
		p.line(q.Placement, "%s%s", where, text)
	}
}
