package shmem_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/core/race"
	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/pkg/shmem"
)

var memories = []shmem.Memory{shmem.Host, shmem.Device}

// sender puts bytes from each kind of source. Its blocking puts spoil the source afterwards.
type sender struct{ heaps [2]*shmem.Array[byte] }

const sourceKinds = 4

func newSender(t *testing.T, pe *shmem.PE, n int) sender {
	return sender{[2]*shmem.Array[byte]{Must(shmem.Alloc[byte](t.Context(), pe, n+8, shmem.Host)), Must(shmem.Alloc[byte](t.Context(), pe, n+8, shmem.Device))}}
}

func (s sender) put(kind int, dst *shmem.Array[byte], rank, index int, data []byte, signal *shmem.Signal) {
	from := len(data) % 7
	src := s.heaps[kind%2]
	if kind >= 2 {
		Check(src.CopyIn(from, data))
		if signal == nil {
			Check(dst.PutFrom(rank, index, src, from, len(data)))
		} else {
			Check(dst.PutSignalFrom(rank, index, src, from, len(data), *signal))
		}
		Check(src.CopyIn(from, make([]byte, len(data))))
		return
	}
	slice := slices.Clone(data)
	if kind == 0 {
		slice = append(src.Local()[from:from], data...)
	}
	if signal == nil {
		Check(dst.Put(rank, index, slice))
	} else {
		Check(dst.PutSignal(rank, index, slice, *signal))
	}
	clear(slice)
}

func TestPutFromAnyPEToAnyAtAnyOffset(t *testing.T) {
	const pes, gap = 3, 5
	sizes := []int{0, 1, 2, 3, 7, 8, 9, 33, 4095, 16 << 10, 16<<10 + 1, 70001, Scaled(600<<10) + 3}
	share := 0
	for _, n := range sizes {
		share += n + gap
	}
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, pes, cfg, func(pe *shmem.PE) {
			s := newSender(t, pe, slices.Max(sizes))
			for _, memory := range memories {
				for kind := range sourceKinds {
					dst := Must(shmem.Alloc[byte](t.Context(), pe, pes*share, memory))
					want := make([]byte, dst.Len())
					for other := range pes {
						at := 0
						for _, n := range sizes {
							s.put(kind, dst, other, pe.Rank()*share+at, Noise(uint64(pe.Rank()*pes+other+n), n), nil)
							copy(want[other*share+at:], Noise(uint64(other*pes+pe.Rank()+n), n))
							at += n + gap
						}
					}
					Check(pe.Barrier(t.Context()))
					ExpectEqual(memory.String(), Contents(dst), want)
					Check(dst.Free(t.Context()))
				}
			}
		})
	})
}

func TestNonBlockingPutsAreCompleteAfterQuiet(t *testing.T) {
	const n = 300 << 10
	Everywhere(t, func(t *testing.T, cfg Config) {
		var arrays [2][2]*shmem.Array[byte] // so that PE 0 can look without any message
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			s := newSender(t, pe, n)
			flag := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
			for _, memory := range memories {
				arrays[pe.Rank()][memory] = Must(shmem.Alloc[byte](t.Context(), pe, 6*n, memory))
			}
			Check(pe.Barrier(t.Context()))
			for round := 0; round < 6 && pe.Rank() == 0; round++ {
				dst, data := arrays[0][round%2], Noise(uint64(round), n)
				add := shmem.Signal{Word: flag, Value: 1, Add: true}
				Check(dst.PutNBI(1, 0, data))
				Check(dst.PutSignalNBI(1, n, data, add))
				for i, src := range s.heaps {
					Check(src.CopyIn(0, data))
					Check(dst.PutFromNBI(1, (2+i)*n, src, 0, n))
					Check(dst.PutSignalFromNBI(1, (4+i)*n, src, 0, n, add))
				}
				Check(pe.Quiet(t.Context()))
				ExpectEqual("after quiet", Contents(arrays[1][round%2]), bytes.Repeat(data, 6))
			}
			Check(pe.Barrier(t.Context()))
			Expect(flag.Local()[0] == uint64(18*pe.Rank()), "the signals add up to %d", flag.Local()[0])
		})
	})
}

func TestSignalFollowsItsData(t *testing.T) {
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			s := newSender(t, pe, 1<<20)
			for combination := range 4 {
				dst := Must(shmem.Alloc[byte](t.Context(), pe, 1<<20, memories[combination%2]))
				flag := Must(shmem.Alloc[uint64](t.Context(), pe, 1, memories[combination/2]))
				for round := range 2 * sourceKinds {
					value, n := uint64(round+1), []int{1 << 20, 1000}[round/sourceKinds]
					data := Noise(value, n)
					if pe.Rank() == 0 {
						s.put(round%sourceKinds, dst, 1, 0, data, &shmem.Signal{Word: flag, Value: value})
					}
					Must(pe.SignalWait(t.Context(), flag, 0, shmem.Equal, value))
					if pe.Rank() == 1 {
						ExpectEqual("at the signal", Contents(dst)[:n], data)
						Check(dst.PutSignal(0, 0, nil, shmem.Signal{Word: flag, Value: value}))
					}
				}
			}
		})
	})
}

func TestCountOfSignalsMeansTheFirstChunks(t *testing.T) {
	const chunks, room = 64, 40 << 10
	size := func(i int) int { return []int{room, 16, 9000}[i%3] }
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			var src, dst [2]*shmem.Array[byte]
			data := Noise(7, chunks*room)
			for _, memory := range memories {
				src[memory] = Must(shmem.Alloc[byte](t.Context(), pe, len(data), memory))
				Check(src[memory].CopyIn(0, data))
			}
			for _, memory := range memories {
				count := Must(shmem.Alloc[uint64](t.Context(), pe, 1, memory))
				dst[0], dst[1] = Must(shmem.Alloc[byte](t.Context(), pe, len(data), shmem.Host)), Must(shmem.Alloc[byte](t.Context(), pe, len(data), shmem.Device))
				for i := 0; i < chunks && pe.Rank() == 0; i++ {
					Check(dst[i%2].PutSignalFromNBI(1, i*room, src[i/2%2], i*room, size(i), shmem.Signal{Word: count, Value: 1, Add: true}))
				}
				for i := 0; i < chunks && pe.Rank() == 1; {
					// The newest chunk is the likeliest to be missing.
					k := int(Must(pe.SignalWait(t.Context(), count, 0, shmem.Greater, uint64(i))))
					for j := k - 1; j >= i; j-- {
						got := make([]byte, size(j))
						Check(dst[j%2].CopyOut(got, j*room))
						ExpectEqual("chunk", got, data[j*room:][:size(j)])
					}
					i = k
				}
				Check(pe.Barrier(t.Context()))
			}
		})
	})
}

// Overlapping puts of every kind, with a fence between each two, must end as in program order.
func TestFencedPutsMatchASerialModel(t *testing.T) {
	const room, puts = 128 << 10, 150
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			data := Noise(3, 2*room)
			var src, dst [2]*shmem.Array[byte]
			for _, memory := range memories {
				src[memory], dst[memory] = Must(shmem.Alloc[byte](t.Context(), pe, len(data), memory)), Must(shmem.Alloc[byte](t.Context(), pe, room, memory))
				Check(src[memory].CopyIn(0, data))
			}
			random := rand.New(rand.NewPCG(testenv.Seed(t), 2))
			want := [2][]byte{make([]byte, room), make([]byte, room)}
			flags := [2]*shmem.Array[uint64]{Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host)), Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Device))}
			for round := range uint64(4) {
				for range Scaled(puts) {
					n := random.IntN([]int{9, 100, 20000, room}[random.IntN(4)])
					to, at, from := random.IntN(2), random.IntN(min(room-n, 64)+1), random.IntN(room)
					copy(want[to][at:], data[from:][:n])
					if kind := random.IntN(3); kind == 2 {
						Check(dst[to].PutNBI(1-pe.Rank(), at, data[from:][:n]))
					} else {
						Check(dst[to].PutFromNBI(1-pe.Rank(), at, src[kind], from, n))
					}
					Check(pe.Fence())
				}
				flag := flags[round%2]
				Check(flag.Put(1-pe.Rank(), 0, []uint64{round + 1}))
				Must(pe.SignalWait(t.Context(), flag, 0, shmem.Equal, round+1))
				ExpectEqual("host heap", Contents(dst[shmem.Host]), want[shmem.Host])
				ExpectEqual("device heap", Contents(dst[shmem.Device]), want[shmem.Device])
				Check(pe.Barrier(t.Context()))
			}
		})
	})
}

func TestManyProducersEachQuiet(t *testing.T) {
	const producers, room = 8, 20 << 10
	Everywhere(t, func(t *testing.T, cfg Config) {
		var arrays [2][2]*shmem.Array[byte]
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			for _, memory := range memories {
				arrays[pe.Rank()][memory] = Must(shmem.Alloc[byte](t.Context(), pe, producers*room, memory))
			}
			Check(pe.Barrier(t.Context()))
			var group sync.WaitGroup
			var failed atomic.Pointer[error]
			for i := range producers {
				group.Go(func() {
					if err := Guarded(func(pe *shmem.PE) {
						for round := range Scaled(15) {
							data, memory := Noise(uint64(i*100+round), []int{8, 300, room}[round%3]), round%2
							Check(arrays[pe.Rank()][memory].Put(1-pe.Rank(), i*room, data))
							Check(pe.Quiet(t.Context()))
							got := make([]byte, len(data))
							Check(arrays[1-pe.Rank()][memory].CopyOut(got, i*room))
							ExpectEqual("after quiet", got, data)
						}
					})(pe); err != nil {
						failed.Store(&err)
					}
				})
			}
			group.Wait()
			if err := failed.Load(); err != nil {
				Check(*err)
			}
			Check(pe.Barrier(t.Context()))
		})
	})
}

func TestSmallPutsOverflowEveryWindow(t *testing.T) {
	n := Scaled(300_000)
	if race.Enabled { // the run without it fills the windows
		n /= 3
	}
	Everywhere(t, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			want := make([]uint64, n)
			for _, memory := range memories {
				dst := Must(shmem.Alloc[uint64](t.Context(), pe, n, memory))
				for i := range want {
					want[i] = uint64(i)*0x9e3779b97f4a7c15 + 1
					if pe.Rank() == 0 {
						Check(dst.Put(1, i^1, want[i:i+1])) // out of order, so that each is a record
					}
				}
				Check(pe.Barrier(t.Context()))
				for i, got := range Contents(dst) {
					Expect(pe.Rank() == 0 || got == want[i^1], "element %d is %#x", i, got)
				}
			}
		})
	})
}

// With cores to spare, a worker stores the long messages while the proxy applies the short ones.
func TestBurstsStayAheadOfTheirFences(t *testing.T) {
	const n = 20_000
	cfg := Small()
	cfg.Spin = true
	EachTransport(t, cfg, func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			dst, flag := Must(shmem.Alloc[uint64](t.Context(), pe, n, shmem.Host)), Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
			for round := uint64(1); round <= uint64(Scaled(10)); round++ {
				if pe.Rank() == 0 {
					for i := range n {
						Check(dst.Put(1, n-1-i, []uint64{round}))
					}
					Check(pe.Fence())
					Check(flag.Put(1, 0, []uint64{round}))
				} else {
					Must(pe.SignalWait(t.Context(), flag, 0, shmem.Equal, round))
					ExpectEqual("at the flag", dst.Local(), slices.Repeat([]uint64{round}, n))
				}
				Check(pe.Barrier(t.Context()))
			}
		})
	})
}

func TestWordsNeverTear(t *testing.T) {
	EachTransport(t, Small(), func(t *testing.T, cfg Config) {
		RunJob(t, 2, cfg, func(pe *shmem.PE) {
			words := Must(shmem.Alloc[uint64](t.Context(), pe, 1500, shmem.Host))
			const last = 255 * 0x0101010101010101
			for value := uint64(0); pe.Rank() == 0 && value != last; {
				value += 0x0101010101010101
				Check(words.Put(1, 0, slices.Repeat([]uint64{value}, words.Len())))
				Check(pe.Fence())
			}
			for deadline := time.Now().Add(cfg.Timeout); pe.Rank() == 1 && atomic.LoadUint64(&words.Local()[words.Len()-1]) != last; {
				for i := range words.Len() {
					seen := atomic.LoadUint64(&words.Local()[i])
					Expect(seen == seen&0xff*0x0101010101010101, "word %d was seen as %#x", i, seen)
				}
				Expect(time.Now().Before(deadline), "the last put never came")
			}
			Check(pe.Barrier(t.Context()))
		})
	})
}

func TestOffsetsAndLengthsBeyond32Bits(t *testing.T) {
	if testing.Short() || race.Enabled {
		t.Skip("moves 4 GiB, and -short or the race detector is on")
	}
	const far, length = 1<<32 + 24, 1<<32 + 4099
	cfg := Small()
	cfg.HostHeapSize, cfg.Timeout = 9<<30, 5*time.Minute
	cfg, _ = OverReorder(cfg, reorder.Options{MaxTransfer: 64 << 10, MaxSend: 64 << 10})
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		flag := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
		big := Must(shmem.Alloc[byte](t.Context(), pe, far+length+1, shmem.Host))
		marks := []int{0, 65535, 65536, 1 << 31, 1<<32 - 1, 1 << 32, length - 1}
		local := big.Local()
		if pe.Rank() == 0 {
			for i, at := range marks {
				local[at] = byte(i + 1)
			}
			local[length] = 0xff
			Check(big.Put(1, far-2, []byte{0xab}))
			Check(pe.Fence())
			Check(big.PutSignalFrom(1, far, big, 0, length, shmem.Signal{Word: flag, Value: 1, Add: true}))
		} else {
			Must(pe.SignalWait(t.Context(), flag, 0, shmem.NotEqual, 0))
			for i, at := range marks {
				Expect(local[far+at] == byte(i+1), "byte %d is %d", at, local[far+at])
			}
			Expect(bytes.Count(local[far:], []byte{0}) == length+1-len(marks), "stray bytes were written")
			ExpectEqual("before the put", local[far-3:far], []byte{0, 0xab, 0})
		}
		Check(pe.Barrier(t.Context()))
		Expect(flag.Local()[0] == uint64(pe.Rank()), "%d signals came", flag.Local()[0])
		if pe.Rank() == 0 { // and back, one byte lower
			Check(big.GetInto(t.Context(), big, 0, 1, far+1, length))
			for i, at := range marks[1:] {
				Expect(local[at-1] == byte(i+2), "byte %d came back as %d", at, local[at-1])
			}
			Expect(local[length-1] == 0 && local[length] == 0xff, "the get ends in %v", local[length-1:length+1])
			Expect(Must(big.G(t.Context(), 1, far-2)) == 0xab, "a short get missed its byte")
		}
		Check(pe.Barrier(t.Context()))
	})
}

func TestBadPutsChangeNothing(t *testing.T) {
	cfg, _ := WithStandIn(t, Small())
	cfg, _ = OverReorder(cfg, Hostile(t))
	var flags [2]*shmem.Array[uint64]
	RunJob(t, 2, cfg, func(pe *shmem.PE) {
		flag := Must(shmem.Alloc[uint64](t.Context(), pe, 1, shmem.Host))
		flags[pe.Rank()] = flag
		for _, memory := range memories {
			a, next := Must(shmem.Alloc[int32](t.Context(), pe, 64, memory)), Must(shmem.Alloc[int32](t.Context(), pe, 64, memory))
			three := []int32{1, 2, 3}
			for want, err := range map[string]error{
				"PE 1: out of range: offset 62, length 3":  a.Put(1, 62, three),
				"PE 1: out of range: offset -1, length 3":  a.PutNBI(1, -1, three),
				"offset 9223372036854775807, length 3":     a.Put(1, 1<<63-1, three),
				"PE -1 at offset 0, length 3":              a.Put(-1, 0, three),
				"no PE 2 in a job of 2":                    a.Put(2, 0, three),
				"signal: out of range: offset 1, length 1": a.PutSignal(1, 0, three, shmem.Signal{Word: flag, Index: 1}),
				"signal: out of range: the array is not":   a.PutSignal(1, 0, three, shmem.Signal{}),
				"is not one of PE":                         a.PutSignal(1, 0, three, shmem.Signal{Word: flags[1-pe.Rank()]}),
				"offset 64, length 3":                      a.PutSignal(1, 64, three, shmem.Signal{Word: flag, Value: 1}),
				"source: out of range: offset 63":          a.PutFrom(1, 0, next, 63, 2),
				"length -1":                                a.PutFrom(1, 0, next, 0, -1),
				"copy in":                                  a.CopyIn(62, three),
				"copy out":                                 a.CopyOut(three, 62),
			} {
				ExpectError(err, shmem.ErrOutOfRange, -1)
				Expect(strings.Contains(err.Error(), want), "%q does not say %q", err, want)
			}
			Check(pe.Barrier(t.Context()))
			ExpectEqual("the array and its neighbour", append(Contents(a), Contents(next)...), make([]int32, 128))
			Check(a.Free(t.Context()))
			ExpectError(a.Put(1, 0, three), shmem.ErrClosed, -1)
		}
		Expect(flag.Local()[0] == 0, "a refused put sent its signal")
		_, err := pe.SignalWait(t.Context(), flag, 0, shmem.Cmp(6), 0)
		ExpectError(err, shmem.ErrOutOfRange, -1)
	})
}
