package shmem

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/testkit/reorder"
)

var memories = []Memory{Host, Device}

func noise(seed uint64, n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(b)
	return b
}

// sender puts bytes from each kind of source. Its blocking puts spoil the source afterwards.
type sender struct{ heaps [2]*Array[byte] }

const sourceKinds = 4

func newSender(t *testing.T, pe *PE, n int) sender {
	return sender{[2]*Array[byte]{must(Alloc[byte](t.Context(), pe, n+8, Host)), must(Alloc[byte](t.Context(), pe, n+8, Device))}}
}

func (s sender) put(kind int, dst *Array[byte], rank, index int, data []byte, signal *Signal) {
	from := len(data) % 7
	src := s.heaps[kind%2]
	if kind >= 2 {
		check(src.CopyIn(from, data))
		if signal == nil {
			check(dst.PutFrom(rank, index, src, from, len(data)))
		} else {
			check(dst.PutSignalFrom(rank, index, src, from, len(data), *signal))
		}
		check(src.CopyIn(from, make([]byte, len(data))))
		return
	}
	slice := slices.Clone(data)
	if kind == 0 {
		slice = append(src.Local()[from:from], data...)
	}
	if signal == nil {
		check(dst.Put(rank, index, slice))
	} else {
		check(dst.PutSignal(rank, index, slice, *signal))
	}
	clear(slice)
}

func TestPutFromAnyPEToAnyAtAnyOffset(t *testing.T) {
	const pes, gap = 3, 5
	sizes := []int{0, 1, 2, 3, 7, 8, 9, 33, 4095, 16 << 10, 16<<10 + 1, 70001, scaled(600<<10) + 3}
	share := 0
	for _, n := range sizes {
		share += n + gap
	}
	everywhere(t, func(t *testing.T, cfg Config) {
		run(t, pes, cfg, func(pe *PE) {
			s := newSender(t, pe, slices.Max(sizes))
			for _, memory := range memories {
				for kind := range sourceKinds {
					dst := must(Alloc[byte](t.Context(), pe, pes*share, memory))
					want := make([]byte, dst.Len())
					for other := range pes {
						at := 0
						for _, n := range sizes {
							s.put(kind, dst, other, pe.Rank()*share+at, noise(uint64(pe.Rank()*pes+other+n), n), nil)
							copy(want[other*share+at:], noise(uint64(other*pes+pe.Rank()+n), n))
							at += n + gap
						}
					}
					check(pe.Barrier(t.Context()))
					expectEqual(memory.String(), contents(dst), want)
					check(dst.Free(t.Context()))
				}
			}
		})
	})
}

func TestNonBlockingPutsAreCompleteAfterQuiet(t *testing.T) {
	const n = 300 << 10
	everywhere(t, func(t *testing.T, cfg Config) {
		var arrays [2][2]*Array[byte] // so that PE 0 can look without any message
		run(t, 2, cfg, func(pe *PE) {
			s := newSender(t, pe, n)
			flag := must(Alloc[uint64](t.Context(), pe, 1, Host))
			for _, memory := range memories {
				arrays[pe.Rank()][memory] = must(Alloc[byte](t.Context(), pe, 6*n, memory))
			}
			check(pe.Barrier(t.Context()))
			for round := 0; round < 6 && pe.Rank() == 0; round++ {
				dst, data := arrays[0][round%2], noise(uint64(round), n)
				add := Signal{Word: flag, Value: 1, Add: true}
				check(dst.PutNBI(1, 0, data))
				check(dst.PutSignalNBI(1, n, data, add))
				for i, src := range s.heaps {
					check(src.CopyIn(0, data))
					check(dst.PutFromNBI(1, (2+i)*n, src, 0, n))
					check(dst.PutSignalFromNBI(1, (4+i)*n, src, 0, n, add))
				}
				check(pe.Quiet(t.Context()))
				expectEqual("after quiet", contents(arrays[1][round%2]), bytes.Repeat(data, 6))
			}
			check(pe.Barrier(t.Context()))
			expect(flag.Local()[0] == uint64(18*pe.Rank()), "the signals add up to %d", flag.Local()[0])
		})
	})
}

func TestSignalFollowsItsData(t *testing.T) {
	everywhere(t, func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			s := newSender(t, pe, 1<<20)
			for combination := range 4 {
				dst := must(Alloc[byte](t.Context(), pe, 1<<20, memories[combination%2]))
				flag := must(Alloc[uint64](t.Context(), pe, 1, memories[combination/2]))
				for round := range 2 * sourceKinds {
					value, n := uint64(round+1), []int{1 << 20, 1000}[round/sourceKinds]
					data := noise(value, n)
					if pe.Rank() == 0 {
						s.put(round%sourceKinds, dst, 1, 0, data, &Signal{Word: flag, Value: value})
					}
					must(pe.SignalWait(t.Context(), flag, 0, Equal, value))
					if pe.Rank() == 1 {
						expectEqual("at the signal", contents(dst)[:n], data)
						check(dst.PutSignal(0, 0, nil, Signal{Word: flag, Value: value}))
					}
				}
			}
		})
	})
}

func TestCountOfSignalsMeansTheFirstChunks(t *testing.T) {
	const chunks, room = 64, 40 << 10
	size := func(i int) int { return []int{room, 16, 9000}[i%3] }
	everywhere(t, func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			var src, dst [2]*Array[byte]
			data := noise(7, chunks*room)
			for _, memory := range memories {
				src[memory] = must(Alloc[byte](t.Context(), pe, len(data), memory))
				check(src[memory].CopyIn(0, data))
			}
			for _, memory := range memories {
				count := must(Alloc[uint64](t.Context(), pe, 1, memory))
				dst[0], dst[1] = must(Alloc[byte](t.Context(), pe, len(data), Host)), must(Alloc[byte](t.Context(), pe, len(data), Device))
				for i := 0; i < chunks && pe.Rank() == 0; i++ {
					check(dst[i%2].PutSignalFromNBI(1, i*room, src[i/2%2], i*room, size(i), Signal{Word: count, Value: 1, Add: true}))
				}
				for i := 0; i < chunks && pe.Rank() == 1; {
					// The newest chunk is the likeliest to be missing.
					k := int(must(pe.SignalWait(t.Context(), count, 0, Greater, uint64(i))))
					for j := k - 1; j >= i; j-- {
						got := make([]byte, size(j))
						check(dst[j%2].CopyOut(got, j*room))
						expectEqual("chunk", got, data[j*room:][:size(j)])
					}
					i = k
				}
				check(pe.Barrier(t.Context()))
			}
		})
	})
}

// Overlapping puts of every kind, with a fence between each two, must end as in program order.
func TestFencedPutsMatchASerialModel(t *testing.T) {
	const room, puts = 128 << 10, 150
	everywhere(t, func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			data := noise(3, 2*room)
			var src, dst [2]*Array[byte]
			for _, memory := range memories {
				src[memory], dst[memory] = must(Alloc[byte](t.Context(), pe, len(data), memory)), must(Alloc[byte](t.Context(), pe, room, memory))
				check(src[memory].CopyIn(0, data))
			}
			random := rand.New(rand.NewPCG(1, 2))
			want := [2][]byte{make([]byte, room), make([]byte, room)}
			flags := [2]*Array[uint64]{must(Alloc[uint64](t.Context(), pe, 1, Host)), must(Alloc[uint64](t.Context(), pe, 1, Device))}
			for round := range uint64(4) {
				for range scaled(puts) {
					n := random.IntN([]int{9, 100, 20000, room}[random.IntN(4)])
					to, at, from := random.IntN(2), random.IntN(min(room-n, 64)+1), random.IntN(room)
					copy(want[to][at:], data[from:][:n])
					if kind := random.IntN(3); kind == 2 {
						check(dst[to].PutNBI(1-pe.Rank(), at, data[from:][:n]))
					} else {
						check(dst[to].PutFromNBI(1-pe.Rank(), at, src[kind], from, n))
					}
					check(pe.Fence())
				}
				flag := flags[round%2]
				check(flag.Put(1-pe.Rank(), 0, []uint64{round + 1}))
				must(pe.SignalWait(t.Context(), flag, 0, Equal, round+1))
				expectEqual("host heap", contents(dst[Host]), want[Host])
				expectEqual("device heap", contents(dst[Device]), want[Device])
				check(pe.Barrier(t.Context()))
			}
		})
	})
}

func TestManyProducersEachQuiet(t *testing.T) {
	const producers, room = 8, 20 << 10
	everywhere(t, func(t *testing.T, cfg Config) {
		var arrays [2][2]*Array[byte]
		run(t, 2, cfg, func(pe *PE) {
			for _, memory := range memories {
				arrays[pe.Rank()][memory] = must(Alloc[byte](t.Context(), pe, producers*room, memory))
			}
			check(pe.Barrier(t.Context()))
			var group sync.WaitGroup
			var failed atomic.Pointer[error]
			for i := range producers {
				group.Go(func() {
					if err := guarded(func(pe *PE) {
						for round := range scaled(15) {
							data, memory := noise(uint64(i*100+round), []int{8, 300, room}[round%3]), round%2
							check(arrays[pe.Rank()][memory].Put(1-pe.Rank(), i*room, data))
							check(pe.Quiet(t.Context()))
							got := make([]byte, len(data))
							check(arrays[1-pe.Rank()][memory].CopyOut(got, i*room))
							expectEqual("after quiet", got, data)
						}
					})(pe); err != nil {
						failed.Store(&err)
					}
				})
			}
			group.Wait()
			if err := failed.Load(); err != nil {
				check(*err)
			}
			check(pe.Barrier(t.Context()))
		})
	})
}

func TestSmallPutsOverflowEveryWindow(t *testing.T) {
	n := scaled(300_000)
	if raceEnabled { // the run without it fills the windows
		n /= 3
	}
	everywhere(t, func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			want := make([]uint64, n)
			for _, memory := range memories {
				dst := must(Alloc[uint64](t.Context(), pe, n, memory))
				for i := range want {
					want[i] = uint64(i)*0x9e3779b97f4a7c15 + 1
					if pe.Rank() == 0 {
						check(dst.Put(1, i^1, want[i:i+1])) // out of order, so that each is a record
					}
				}
				check(pe.Barrier(t.Context()))
				for i, got := range contents(dst) {
					expect(pe.Rank() == 0 || got == want[i^1], "element %d is %#x", i, got)
				}
			}
		})
	})
}

// With cores to spare, a worker stores the long messages while the proxy applies the short ones.
func TestBurstsStayAheadOfTheirFences(t *testing.T) {
	const n = 20_000
	cfg := small()
	cfg.Spin = true
	eachTransport(t, cfg, func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			dst, flag := must(Alloc[uint64](t.Context(), pe, n, Host)), must(Alloc[uint64](t.Context(), pe, 1, Host))
			for round := uint64(1); round <= uint64(scaled(10)); round++ {
				if pe.Rank() == 0 {
					for i := range n {
						check(dst.Put(1, n-1-i, []uint64{round}))
					}
					check(pe.Fence())
					check(flag.Put(1, 0, []uint64{round}))
				} else {
					must(pe.SignalWait(t.Context(), flag, 0, Equal, round))
					expectEqual("at the flag", dst.Local(), slices.Repeat([]uint64{round}, n))
				}
				check(pe.Barrier(t.Context()))
			}
		})
	})
}

func TestWordsNeverTear(t *testing.T) {
	eachTransport(t, small(), func(t *testing.T, cfg Config) {
		run(t, 2, cfg, func(pe *PE) {
			words := must(Alloc[uint64](t.Context(), pe, 1500, Host))
			const last = 255 * 0x0101010101010101
			for value := uint64(0); pe.Rank() == 0 && value != last; {
				value += 0x0101010101010101
				check(words.Put(1, 0, slices.Repeat([]uint64{value}, words.Len())))
				check(pe.Fence())
			}
			for deadline := time.Now().Add(cfg.Timeout); pe.Rank() == 1 && atomic.LoadUint64(&words.Local()[words.Len()-1]) != last; {
				for i := range words.Len() {
					seen := atomic.LoadUint64(&words.Local()[i])
					expect(seen == seen&0xff*0x0101010101010101, "word %d was seen as %#x", i, seen)
				}
				expect(time.Now().Before(deadline), "the last put never came")
			}
			check(pe.Barrier(t.Context()))
		})
	})
}

func TestOffsetsAndLengthsBeyond32Bits(t *testing.T) {
	if testing.Short() || raceEnabled {
		t.Skip("moves 4 GiB, and -short or the race detector is on")
	}
	const far, length = 1<<32 + 24, 1<<32 + 4099
	cfg := small()
	cfg.HostHeapSize, cfg.Timeout = 9<<30, 5*time.Minute
	cfg, _ = overReorder(cfg, reorder.Options{MaxTransfer: 64 << 10, MaxSend: 64 << 10})
	run(t, 2, cfg, func(pe *PE) {
		flag := must(Alloc[uint64](t.Context(), pe, 1, Host))
		big := must(Alloc[byte](t.Context(), pe, far+length+1, Host))
		marks := []int{0, 65535, 65536, 1 << 31, 1<<32 - 1, 1 << 32, length - 1}
		local := big.Local()
		if pe.Rank() == 0 {
			for i, at := range marks {
				local[at] = byte(i + 1)
			}
			local[length] = 0xff
			check(big.Put(1, far-2, []byte{0xab}))
			check(pe.Fence())
			check(big.PutSignalFrom(1, far, big, 0, length, Signal{Word: flag, Value: 1, Add: true}))
		} else {
			must(pe.SignalWait(t.Context(), flag, 0, NotEqual, 0))
			for i, at := range marks {
				expect(local[far+at] == byte(i+1), "byte %d is %d", at, local[far+at])
			}
			expect(bytes.Count(local[far:], []byte{0}) == length+1-len(marks), "stray bytes were written")
			expectEqual("before the put", local[far-3:far], []byte{0, 0xab, 0})
		}
		check(pe.Barrier(t.Context()))
		expect(flag.Local()[0] == uint64(pe.Rank()), "%d signals came", flag.Local()[0])
		if pe.Rank() == 0 { // and back, one byte lower
			check(big.GetInto(t.Context(), big, 0, 1, far+1, length))
			for i, at := range marks[1:] {
				expect(local[at-1] == byte(i+2), "byte %d came back as %d", at, local[at-1])
			}
			expect(local[length-1] == 0 && local[length] == 0xff, "the get ends in %v", local[length-1:length+1])
			expect(must(big.G(t.Context(), 1, far-2)) == 0xab, "a short get missed its byte")
		}
		check(pe.Barrier(t.Context()))
	})
}

func TestBadPutsChangeNothing(t *testing.T) {
	cfg, _ := withStandIn(t, small())
	cfg, _ = overReorder(cfg, hostile)
	var flags [2]*Array[uint64]
	run(t, 2, cfg, func(pe *PE) {
		flag := must(Alloc[uint64](t.Context(), pe, 1, Host))
		flags[pe.Rank()] = flag
		for _, memory := range memories {
			a, next := must(Alloc[int32](t.Context(), pe, 64, memory)), must(Alloc[int32](t.Context(), pe, 64, memory))
			three := []int32{1, 2, 3}
			for want, err := range map[string]error{
				"PE 1: out of range: offset 62, length 3":  a.Put(1, 62, three),
				"PE 1: out of range: offset -1, length 3":  a.PutNBI(1, -1, three),
				"offset 9223372036854775807, length 3":     a.Put(1, 1<<63-1, three),
				"PE -1 at offset 0, length 3":              a.Put(-1, 0, three),
				"no PE 2 in a job of 2":                    a.Put(2, 0, three),
				"signal: out of range: offset 1, length 1": a.PutSignal(1, 0, three, Signal{Word: flag, Index: 1}),
				"signal: out of range: the array is not":   a.PutSignal(1, 0, three, Signal{}),
				"is not one of PE":                         a.PutSignal(1, 0, three, Signal{Word: flags[1-pe.Rank()]}),
				"offset 64, length 3":                      a.PutSignal(1, 64, three, Signal{Word: flag, Value: 1}),
				"source: out of range: offset 63":          a.PutFrom(1, 0, next, 63, 2),
				"length -1":                                a.PutFrom(1, 0, next, 0, -1),
				"copy in":                                  a.CopyIn(62, three),
				"copy out":                                 a.CopyOut(three, 62),
			} {
				expectError(err, ErrOutOfRange, -1)
				expect(strings.Contains(err.Error(), want), "%q does not say %q", err, want)
			}
			check(pe.Barrier(t.Context()))
			expectEqual("the array and its neighbour", append(contents(a), contents(next)...), make([]int32, 128))
			check(a.Free(t.Context()))
			expectError(a.Put(1, 0, three), ErrClosed, -1)
		}
		expect(flag.Local()[0] == 0, "a refused put sent its signal")
		_, err := pe.SignalWait(t.Context(), flag, 0, Cmp(6), 0)
		expectError(err, ErrOutOfRange, -1)
	})
}

func TestComparisons(t *testing.T) {
	truth := map[Cmp][3]bool{ // for a word that is under, at and over the value
		Equal: {false, true, false}, NotEqual: {true, false, true}, Greater: {false, false, true},
		GreaterEqual: {false, true, true}, Less: {true, false, false}, LessEqual: {true, true, false},
	}
	for cmp, want := range truth {
		if got := [3]bool{compare(4, cmp, 5), compare(5, cmp, 5), compare[uint64](1<<63, cmp, 5)}; got != want {
			t.Errorf("%v gives %v, want %v", cmp, got, want)
		}
	}
}
