// Command kvcache streams a model's paged cache from a prefill PE to a decode PE, each layer while the
// next is computed. It cancels one request midway, gives its pages to another, and shows that no late
// write reaches them. With a GPU the cache is in device memory, and kernels fill, send and check it.
//
//	go run ./examples/kvcache                         # both PEs in one process
//	warprail run -n 2 -- go run ./examples/kvcache    # two processes
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/warprail/warprail/pkg/shmem"
)

const maxSize = 4096 // of each flag

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		fmt.Fprintln(os.Stderr, "kvcache:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	flags := flag.NewFlagSet("kvcache", flag.ExitOnError)
	layers := flags.Int("layers", 32, "layers of the model")
	pages := flags.Int("pages", 16, "pages in one layer of a request")
	kib := flags.Int("page-kib", 64, "size of a page in KiB")
	cancelAfter := flags.Int("cancel", 0, "layers to receive before cancelling (default half of them)")
	if err := flags.Parse(args); err != nil {
		return err
	}
	wanted := *layers / 2
	flags.Visit(func(f *flag.Flag) {
		if f.Name == "cancel" {
			wanted = *cancelAfter
		}
	})
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q; see -help", flags.Arg(0))
	case min(*layers, *pages, *kib) < 1 || max(*layers, *pages, *kib) > maxSize:
		return fmt.Errorf("-layers, -pages and -page-kib must be from 1 to %d, and are %d, %d and %d", maxSize, *layers, *pages, *kib)
	case wanted < 0 || wanted >= *layers:
		return fmt.Errorf("-cancel must be from 0 to %d, before the last layer, and is %d", *layers-1, wanted)
	}
	return shmem.RunOrJoin(ctx, 2, shmem.Config{}, func(pe *shmem.PE) error {
		if pe.Size() != 2 {
			return fmt.Errorf("the job needs 2 PEs, one to prefill and one to decode, and has %d", pe.Size())
		}
		return withWorker(ctx, pe, model{*layers, *pages, *kib << 10 / 8}, func(c *cache, w worker) error {
			return c.serve(ctx, w, wanted, out)
		})
	})
}

// withWorker calls body with a new cache, in device memory if the PE has a GPU.
func withWorker(ctx context.Context, pe *shmem.PE, m model, body func(*cache, worker) error) error {
	dev, noGPU := pe.GPU()
	if noGPU != nil {
		c, err := newCache(ctx, pe, m, shmem.Host)
		if err != nil {
			return err
		}
		return body(c, host{c})
	}
	return withStreams(dev, func(q queue) error { return withKernels(ctx, pe, m, q, body) })
}

// serve plays this PE's part in the three requests. The decode PE prints.
func (c *cache) serve(ctx context.Context, w worker, cancelAfter int, out io.Writer) error {
	if c.pe.Rank() == prefillPE {
		for _, request := range []int{cancelled, whole} {
			if err := c.prefill(ctx, w, request); err != nil {
				return err
			}
		}
		return c.pe.Barrier(ctx)
	}

	sent, err := c.receive(ctx, w, cancelled, cancelAfter)
	if err != nil {
		return err
	}
	// The heir is computed here and at once, so that nothing can overwrite, and so hide, a late write.
	if _, err := c.take(heir); err != nil {
		return err
	}
	for number := range c.layers {
		if err := w.compute(c.layer(heir, number)); err != nil {
			return err
		}
	}
	if err := w.finish(ctx); err != nil {
		return err
	}

	start := time.Now()
	if _, err := c.receive(ctx, w, whole, c.layers); err != nil {
		return err
	}
	took := time.Since(start)

	if err := c.audit(ctx, w); err != nil {
		return err
	}
	_, err = fmt.Fprintf(out, `%d layers of %d pages of %d KiB, in %v memory
request %d: cancelled after %d layers, and confirmed with %d sent
request %d: took over its pages, which stayed intact
request %d: computed, streamed and checked in %v a layer
`, c.layers, c.pages, c.words*8>>10, c.pool.Memory(), cancelled, cancelAfter, sent, heir, whole, took/time.Duration(c.layers))
	return err
}

// audit checks every word of the pool, after a barrier that completes every put ever made.
func (c *cache) audit(ctx context.Context, w worker) error {
	if err := c.pe.Barrier(ctx); err != nil {
		return err
	}
	if _, err := c.take(unused); err != nil {
		return err
	}
	for _, request := range []int{heir, whole, unused} {
		for number := range c.layers {
			if err := verify(ctx, w, c.layer(request, number)); err != nil {
				return err
			}
		}
	}
	return nil
}
