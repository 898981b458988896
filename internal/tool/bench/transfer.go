package bench

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/tool/bench/rawfabric"
	"github.com/warprail/warprail/pkg/shmem"
)

// Tests that several benchmarks have.
const (
	testRoundTrip = "round-trip"
	testBandwidth = "bandwidth"
	testRate      = "rate"
)

// Tests of put and pingpong that run only if --test names them.
const (
	testBlocking    = "blocking"
	testBesideHost  = "beside-host"
	testUnderGC     = "under-gc"
	testUnderLongGC = "under-long-gc"
)

// transferRig holds our link and its baseline's, each with the arena that it has registered.
type transferRig struct {
	*member
	links    [2]*link
	arenas   [2]*arena
	baseline string
}

// runTransfers is the write and sendrecv benchmarks, which use endpoints and no PE.
func runTransfers(ctx context.Context, p *plan) error {
	bytes := p.span(p.spanning)
	if slices.Contains(p.tests, testRoundTrip) {
		bytes *= 2
	}
	return p.onMembers(ctx, bytes, func(ctx context.Context, m *member) (err error) {
		c := &transferRig{member: m}
		defer release(&err, c.close)
		if err = c.open(ctx, bytes); err != nil {
			if p.memory == shmem.Host || !errors.Is(err, errs.ErrNotSupported) {
				return err
			}
			err = fmt.Errorf("device memory needs GPUDirect: %w", err)
			if p.named.memory {
				return err
			}
			return m.note("%s: %v", p.transport, err)
		}
		for _, test := range p.tests {
			for _, size := range p.sizes {
				if err := c.compare(ctx, test, size); err != nil {
					return err
				}
			}
		}
		return nil
	})
}

func (c *transferRig) open(ctx context.Context, bytes int) (err error) {
	allocate := hostArena
	if c.memory == shmem.Device {
		allocate = c.deviceArena
	}
	a, err := allocate(bytes)
	c.arenas = [2]*arena{a, a}
	if err := c.agree(ctx, err); err != nil {
		return err
	}
	c.links[0], err = c.ourLink(ctx, a, c.transport, c.rails)
	if err != nil {
		return err
	}
	info := c.links[0].info
	rails := len(info.Rails())
	c.row = Row{Initiator: "host", Transport: info.Transport, Path: "network", Memory: c.memory.String(),
		PEs: c.pes, Rails: rails, Policy: c.policyOf(rails), GPU: a.gpu.Name, Link: linkSpeed(sysClass, info.Rails())}
	if a.device != nil {
		c.row.Path = "gpudirect"
	}
	if rails > 1 {
		first := "1"
		if _, named, _ := config.ParseRails(c.rails); named != nil { // checked with the options
			first = named[0]
		}
		c.baseline = "one rail"
		c.links[1], err = c.ourLink(ctx, a, c.transport, first)
		return err
	}
	where := ""
	c.links[1], err = c.linkInC(ctx, a, info)
	if a.device != nil && errors.Is(err, errs.ErrNotSupported) { // libfabric is often built without CUDA
		where = ", in host memory"
		c.arenas[1], err = hostArena(bytes)
		if err = c.agree(ctx, err); err == nil {
			c.links[1], err = c.linkInC(ctx, c.arenas[1], info)
		}
	}
	if err == nil {
		c.baseline = "the same calls from C on " + c.links[1].info.Transport + where
	}
	return err
}

func (c *transferRig) close() (err error) {
	for _, l := range c.links {
		if l != nil {
			release(&err, l.close)
		}
	}
	for _, a := range slices.Compact(c.arenas[:]) {
		if a != nil {
			release(&err, a.free)
		}
	}
	return err
}

// fits says why one of the links cannot carry size bytes at once.
func (c *transferRig) fits(size int) error {
	for _, l := range c.links {
		limit := l.info.MaxTransfer
		if c.sends() {
			limit = l.info.MaxSend
		}
		if uint64(size) > limit {
			return fmt.Errorf("size %s is %w: %s allows %d bytes", config.FormatSize(uint64(size)), errs.ErrOutOfRange, l.info.Transport, limit)
		}
	}
	return nil
}

func (c *transferRig) compare(ctx context.Context, test string, size int) error {
	if err := c.fits(size); err != nil {
		if c.named.sizes {
			return err
		}
		return c.note("%s: %v", test, err)
	}
	loop := rawfabric.Loop{Bounce: test == testRoundTrip, Sends: c.sends(), Leads: c.leads, Size: size, Window: c.window, YieldAfter: 512}
	if cores := runtime.GOMAXPROCS(0); cores < 2 || !c.env.Launched && cores < c.pes&^1 {
		loop.YieldAfter = 1
	}
	for _, l := range c.links {
		loop.Window = max(min(loop.Window, l.info.RecvDepth/2), 1)
	}
	trials := [2]trial{c.exchanges(ctx, 0, loop), c.meter.asBaseline(c.exchanges(ctx, 1, loop))}
	c.begin(test, size)
	ours, theirs, err := c.alternate(trials, c.spanning(size))
	if err != nil {
		return err
	}
	row, u := c.row, microseconds
	row.Test, row.Bytes = test, size
	if !loop.Bounce {
		row.Window, u = loop.Window, gigabytes(size)
	}
	return c.report(row.with(u, ours, c.baseline, theirs))
}

// exchanges makes a trial of a loop on one of the two links.
func (c *transferRig) exchanges(ctx context.Context, side int, loop rawfabric.Loop) trial {
	return func(count int) (time.Duration, error) {
		used := count * loop.Size
		loop.Count = count
		if loop.Bounce {
			loop.RecvOffset = used
		}
		sendBuf, recvBuf := arenaView{c.arenas[side], 0}, arenaView{c.arenas[side], loop.RecvOffset}
		gives, takes := c.leads || loop.Bounce, c.follows || loop.Bounce
		return c.onPairs(ctx, phases{
			prepare: func() (err error) {
				if gives {
					err = fill(sendBuf, used, pattern(c.sendSeed()))
				}
				if takes && err == nil {
					err = fill(recvBuf, used, poison(c.peerSeed()))
				}
				return err
			},
			timed: func() (time.Duration, error) {
				ctx, cancel := c.boundBy(ctx, c.timeout)
				defer cancel()
				return c.links[side].run(ctx, loop)
			},
			check: func() error {
				switch {
				case !takes:
					return nil
				case loop.Sends && !loop.Bounce:
					return verifyShuffled(recvBuf, count, loop.Size, pattern(c.peerSeed()))
				}
				return verify(recvBuf, used, pattern(c.peerSeed()))
			},
		})
	}
}
