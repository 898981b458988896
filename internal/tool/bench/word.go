package bench

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/pkg/shmem"
)

// wordRig times blocking calls on one word each, one call after another from one thread.
type wordRig struct {
	*member
	data shared[uint64]
}

// wordCall is one kind of such call.
type wordCall struct {
	kernel string
	// trial wraps the leader's loop in the steps that prepare and check its data.
	trial func(ctx context.Context, loop trial) trial
	// The host's loops: through warprail, by pointer, and by the driver's copies.
	ours, pointer, driver func(ctx context.Context, seed uint64, count int) error
	// What the baseline is called in a kernel, by pointer and by copies.
	inKernel, byPointer, byDriver string
	// fetches says that the loop expects the peer's pattern, where the others send their own.
	fetches bool
}

func (m method) singleCounts() counts { return m.limit(counts{8, 1 << 20}) }

func (s wordRig) compare(ctx context.Context, test string, call wordCall) error {
	timed := func(loop func(context.Context, uint64, int) error, bare bool) trial {
		return call.trial(ctx, func(count int) (time.Duration, error) {
			seed := s.sendSeed()
			if call.fetches {
				seed = s.peerSeed()
			}
			if s.kernels != nil {
				return s.kernels.time(ctx, call.kernel, oneThread, seed, uint64(count), s.pe.Context(), int32(s.peer),
					s.data.Array, s.data.bypass(bare))
			}
			start := time.Now()
			err := loop(ctx, seed, count)
			return time.Since(start), err
		})
	}
	name, bare := call.byPointer, call.pointer
	if s.kernels != nil {
		name = call.inKernel
	} else if s.memory == shmem.Device {
		name, bare = call.byDriver, call.driver
	}
	return s.latency(ctx, test, 8, s.singleCounts(), 1, timed(call.ours, false), nil, name, timed(bare, true))
}

func wrongWord(i int, got, want uint64) error {
	return fmt.Errorf("%w: call %d returned %#x, and should have returned %#x", errCorrupt, i, got, want)
}

// onFollower makes a trial in which the follower fills n words, and then checks them.
func (s wordRig) onFollower(data func(count int) (n int, before, after content)) func(context.Context, trial) trial {
	return func(ctx context.Context, loop trial) trial {
		return func(count int) (time.Duration, error) {
			return s.onPairs(ctx, phases{
				prepare: func() error {
					if s.leads {
						return nil
					}
					n, before, _ := data(count)
					return fill(s.data, n, before)
				},
				timed: s.leading(count, loop),
				check: func() error {
					if s.leads {
						return nil
					}
					n, _, after := data(count)
					return verify(s.data, n, after)
				},
			})
		}
	}
}

// putQuiet stores word i of the pattern in word i, and completes it.
func (s wordRig) putQuiet() wordCall {
	return wordCall{
		kernel: "put_quiet", inKernel: "a bare store and fence", byPointer: "a bare atomic store", byDriver: "an 8-byte cudaMemcpy",
		trial: s.onFollower(func(count int) (int, content, content) { return count, poison(s.peerSeed()), pattern(s.peerSeed()) }),
		ours: func(ctx context.Context, seed uint64, count int) (err error) {
			for i := 0; i < count && err == nil; i++ {
				if err = s.data.P(s.peer, i, word(seed, uint64(i))); err == nil {
					err = s.pe.Quiet(ctx)
				}
			}
			return err
		},
		pointer: func(_ context.Context, seed uint64, count int) error {
			for i := range count {
				atomic.StoreUint64(&s.data.peer[i], word(seed, uint64(i)))
			}
			return nil
		},
		driver: func(_ context.Context, seed uint64, count int) (err error) {
			for i := uint64(0); i < uint64(count) && err == nil; i++ {
				s.copier.store(s.data.peerAddress+8*i, word(seed, i))
				err = s.copier.wait()
			}
			return err
		},
	}
}

// get reads word i, and checks it before the next call.
func (s wordRig) get() wordCall {
	through := func(load func(ctx context.Context, i int) (uint64, error)) func(context.Context, uint64, int) error {
		return func(ctx context.Context, seed uint64, count int) error {
			for i := range count {
				if got, err := load(ctx, i); err != nil {
					return err
				} else if want := word(seed, uint64(i)); got != want {
					return wrongWord(i, got, want)
				}
			}
			return nil
		}
	}
	return wordCall{
		kernel: "get_word", inKernel: "a bare load", byPointer: "a bare load", byDriver: "an 8-byte cudaMemcpy", fetches: true,
		trial:  s.onFollower(func(count int) (int, content, content) { return count, pattern(s.sendSeed()), pattern(s.sendSeed()) }),
		ours:   through(func(ctx context.Context, i int) (uint64, error) { return s.data.G(ctx, s.peer, i) }),
		driver: through(func(_ context.Context, i int) (uint64, error) { return s.copier.load(s.data.peerAddress + 8*uint64(i)) }),
		pointer: func(_ context.Context, seed uint64, count int) error {
			for i := range count {
				if got, want := atomic.LoadUint64(&s.data.peer[i]), word(seed, uint64(i)); got != want {
					return wrongWord(i, got, want)
				}
			}
			return nil
		},
	}
}

// fetchAdd steps one word through the pattern: call i finds word i there, and leaves word i+1.
func (s wordRig) fetchAdd() wordCall {
	through := func(add func(ctx context.Context, step uint64) (uint64, error)) func(context.Context, uint64, int) error {
		return func(ctx context.Context, seed uint64, count int) error {
			for i := range count {
				want := word(seed, uint64(i))
				if got, err := add(ctx, word(seed, uint64(i)+1)-want); err != nil {
					return err
				} else if got != want {
					return wrongWord(i, got, want)
				}
			}
			return nil
		}
	}
	byCopies := through(func(_ context.Context, step uint64) (uint64, error) {
		old, err := s.copier.load(s.data.peerAddress)
		s.copier.store(s.data.peerAddress, old+step)
		return old, err
	})
	return wordCall{
		kernel: "fetch_add", inKernel: "a bare atomic add", byPointer: "a bare atomic add", byDriver: "an 8-byte cudaMemcpy each way",
		trial: s.onFollower(func(count int) (int, content, content) {
			return 1, pattern(s.peerSeed()), pattern(s.peerSeed() + uint64(count))
		}),
		ours: through(func(ctx context.Context, step uint64) (uint64, error) {
			return shmem.AtomicFetchAdd(ctx, s.data.Array, s.peer, 0, step)
		}),
		driver: func(ctx context.Context, seed uint64, count int) error {
			s.copier.keep(byCopies(ctx, seed, count))
			return s.copier.wait()
		},
		pointer: func(_ context.Context, seed uint64, count int) error {
			for i := range count {
				want, next := word(seed, uint64(i)), word(seed, uint64(i)+1)
				if got := atomic.AddUint64(&s.data.peer[0], next-want); got != next {
					return wrongWord(i, got-(next-want), want)
				}
			}
			return nil
		},
	}
}

func runGet(ctx context.Context, p *plan) error {
	bytes, words := p.span(p.spanning), p.singleCounts().most
	return p.onPEs(ctx, bytes+8*words, func(ctx context.Context, m *member) error {
		if slices.Contains(p.tests, testRoundTrip) {
			data, err := share[uint64](ctx, m, words)
			if err != nil {
				return err
			}
			s := wordRig{m, data}
			if err := s.compare(ctx, testRoundTrip, s.get()); err != nil {
				return err
			}
		}
		if !slices.Contains(p.tests, testBandwidth) {
			return nil
		}
		data, err := share[byte](ctx, m, bytes)
		if err != nil {
			return err
		}
		return bulkRig{member: m, data: data, gets: true}.compare(ctx, testBandwidth, p.spanning)
	})
}

func runAtomic(ctx context.Context, p *plan) error {
	return p.onPEs(ctx, 8*rateWords, func(ctx context.Context, m *member) error {
		data, err := share[uint64](ctx, m, rateWords)
		if err == nil && slices.Contains(p.tests, testRoundTrip) {
			s := wordRig{m, data}
			err = s.compare(ctx, testRoundTrip, s.fetchAdd())
		}
		if err == nil && slices.Contains(p.tests, testRate) {
			m.begin(testRate, 8)
			err = rateRig{member: m, data: data, adds: true}.compare(ctx)
		}
		return err
	})
}
