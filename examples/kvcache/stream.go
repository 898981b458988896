package main

import (
	"context"
	"fmt"
	"math"

	"github.com/warprail/warprail/pkg/shmem"
)

const (
	window = 4              // layers by which the prefill PE may run ahead of the decode PE
	cancel = math.MaxUint64 // in place of a count of allowed layers
)

// prefill computes and sends a request's layers until the last, or until it is cancelled.
func (c *cache) prefill(ctx context.Context, w worker, request int) error {
	pages, err := c.take(request)
	if err != nil {
		return err
	}
	sent := 0
	for ; sent < c.layers; sent++ {
		// The first of these signals also brings the decode PE's page table.
		allowed, err := c.pe.SignalWait(ctx, c.signals, c.allowed(request), shmem.Greater, uint64(sent))
		if err != nil {
			return err
		}
		if allowed == cancel {
			break
		}
		l := c.layer(request, sent)
		if err := w.compute(l); err != nil {
			return err
		}
		if err := w.send(l); err != nil {
			return err
		}
	}

	// A put cannot be cancelled, so those under way must land. Only after the Quiet is nothing left
	// to read this PE's pages, or to write the other's. If it fails, neither gets its pages back.
	if err := w.finish(ctx); err != nil {
		return err
	}
	if err := c.pe.Quiet(ctx); err != nil {
		return err
	}
	c.release(pages)
	return c.pe.Signal(decodePE, shmem.Signal{Word: c.signals, Index: c.ended(request), Value: uint64(1 + sent)})
}

// receive asks for a request, and checks each layer as it comes. After `wanted` layers it cancels any
// others, and releases the pages. It returns how many layers were sent, once no more can arrive.
func (c *cache) receive(ctx context.Context, w worker, request, wanted int) (sent int, err error) {
	pages, err := c.take(request)
	if err != nil {
		return 0, err
	}
	allow := shmem.Signal{Word: c.signals, Index: c.allowed(request), Value: window}
	if err := c.tables.PutSignal(prefillPE, int(c.table(c.layer(request, 0), decodePE)), pages, allow); err != nil {
		return 0, err
	}
	for number := range wanted {
		l := c.layer(request, number)
		if _, err := c.pe.SignalWait(ctx, c.signals, c.arrived(l), shmem.Equal, uint64(c.pages)); err != nil {
			return 0, err
		}
		if err := verify(ctx, w, l); err != nil {
			return 0, err
		}
		allow.Value++
		if err := c.pe.Signal(prefillPE, allow); err != nil {
			return 0, err
		}
	}
	if wanted < c.layers {
		allow.Value = cancel
		if err := c.pe.Signal(prefillPE, allow); err != nil {
			return 0, err
		}
	}
	ended, err := c.pe.SignalWait(ctx, c.signals, c.ended(request), shmem.Greater, 0)
	if err != nil {
		return 0, err
	}
	if wanted < c.layers {
		c.release(pages)
	}
	return int(ended - 1), nil
}

func verify(ctx context.Context, w worker, l layer) error {
	wrong, err := w.check(ctx, l)
	if err == nil && wrong > 0 {
		err = fmt.Errorf("layer %d of request %d has %d wrong words", l.number, l.request, wrong)
	}
	return err
}
