package rdma_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/binary"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/transport/fabric"
	"github.com/warprail/warprail/pkg/rdma"
)

func eachProvider(b *testing.B, bench func(b *testing.B, provider string, e [2]*rdma.Endpoint)) {
	for _, provider := range []string{"tcp", "shm"} {
		b.Run(provider, func(b *testing.B) {
			e := [2]*rdma.Endpoint{open(b, "fabric:"+provider), open(b, "fabric:"+provider)}
			must(e[0].Connect(e[1].Address()))
			must(e[1].Connect(e[0].Address()))
			both(func(i int) { // the first message each way sets up the connection
				d := newDriver(e[i])
				d.post([]rdma.Op{{Kind: rdma.Recv}, {Kind: rdma.Send, Peer: 1}})
				d.await(rdma.Recv, 1)
				d.await(rdma.Send, 1)
			})
			bench(b, provider, e)
		})
	}
}

func both(side func(i int)) {
	var other sync.WaitGroup
	other.Go(func() { side(1) })
	side(0)
	other.Wait()
}

// baseline makes the same transfers from C.
func baseline(provider string, measure func(fabric.Side) (fabric.Timing, error)) fabric.Timing {
	mail := [2]chan []byte{make(chan []byte, 1), make(chan []byte, 1)}
	var timings [2]fabric.Timing
	both(func(i int) {
		timings[i] = must(measure(fabric.Side{
			Config:    fabric.Config{Provider: provider},
			Initiator: i == 0,
			Exchange: func(_ context.Context, mine []byte) ([]byte, error) {
				mail[1-i] <- mine
				return <-mail[i], nil
			},
		}))
	})
	return timings[0]
}

// driver posts and polls without allocating.
type driver struct {
	*rdma.Endpoint
	deadline time.Time
	polls    int
	done     [64]rdma.Completion
	arrived  [rdma.Notice + 1]int // completions by kind
}

func newDriver(e *rdma.Endpoint) *driver {
	return &driver{Endpoint: e, deadline: time.Now().Add(time.Minute)}
}

func (d *driver) poll() {
	for _, c := range d.done[:must(d.Poll(d.done[:]))] {
		check(c.Err)
		d.arrived[c.Kind]++
	}
	if d.polls++; d.polls%1024 == 0 && time.Now().After(d.deadline) {
		check(context.DeadlineExceeded)
	}
}

func (d *driver) post(ops []rdma.Op) {
	for ops = ops[must(d.Post(ops)):]; len(ops) > 0; ops = ops[must(d.Post(ops)):] {
		d.poll()
	}
}

func (d *driver) await(kind rdma.Kind, count int) {
	for d.arrived[kind] < count {
		d.poll()
	}
}

func BenchmarkRoundTrip(b *testing.B) {
	eachProvider(b, func(b *testing.B, provider string, e [2]*rdma.Endpoint) {
		regions := [2]*rdma.Region{must(e[0].Alloc(256)), must(e[1].Alloc(256))}
		b.ResetTimer()
		both(func(i int) {
			d, memory := newDriver(e[i]), regions[i].Bytes()
			ops := []rdma.Op{
				{Kind: rdma.Send, Peer: 1, Local: regions[i], Length: 8},
				{Kind: rdma.Recv, Local: regions[i], Offset: 128, Length: 8},
			}
			if i == 1 {
				d.post(ops[1:])
			}
			for round := 1; round <= b.N; round++ {
				if i == 0 {
					binary.LittleEndian.PutUint64(memory, uint64(round))
					d.post(ops)
				}
				if d.await(rdma.Recv, round); binary.LittleEndian.Uint64(memory[128:]) != uint64(round) {
					b.Errorf("round %d carried the wrong value", round)
				}
				if i == 1 {
					binary.LittleEndian.PutUint64(memory, uint64(round))
					d.post(ops[:min(2, 1+b.N-round)])
				}
				d.await(rdma.Send, round)
			}
		})
		b.StopTimer()
		raw := baseline(provider, func(s fabric.Side) (fabric.Timing, error) { return s.RoundTrip(b.Context(), 8, b.N) })
		b.ReportMetric(float64(raw.Each()), "C-ns/op")
	})
}

func BenchmarkWrite1MiB(b *testing.B) {
	const size, window = 1 << 20, 16
	eachProvider(b, func(b *testing.B, provider string, e [2]*rdma.Endpoint) {
		src, dst := must(e[0].Alloc(size)), must(e[1].Alloc(size))
		must(rand.Read(src.Bytes()))
		writes := slices.Repeat([]rdma.Op{{Kind: rdma.Write, Flags: rdma.Delivered, Peer: 1, Local: src, Length: size, Remote: dst.Key()}}, window)
		b.SetBytes(size)
		b.ResetTimer()
		both(func(i int) {
			d := newDriver(e[i])
			if i == 1 {
				d.await(rdma.Notice, 1)
				return
			}
			for posted := 0; posted < b.N; d.poll() {
				posted += must(d.Post(writes[:min(b.N-posted, window-posted+d.arrived[rdma.Write])]))
			}
			d.await(rdma.Write, b.N)
			d.post([]rdma.Op{{Kind: rdma.WriteImm, Peer: 1, Remote: writes[0].Remote}})
			d.await(rdma.WriteImm, 1)
		})
		b.StopTimer()
		if !bytes.Equal(dst.Bytes(), src.Bytes()) {
			b.Fatal("the wrong bytes arrived")
		}
		raw := baseline(provider, func(s fabric.Side) (fabric.Timing, error) { return s.WriteBandwidth(b.Context(), size, window, b.N) })
		b.ReportMetric(raw.Bandwidth()/1e6, "C-MB/s")
	})
}

func BenchmarkEmptyPoll(b *testing.B) {
	eachProvider(b, func(b *testing.B, _ string, e [2]*rdma.Endpoint) {
		var done [16]rdma.Completion
		for b.Loop() {
			if must(e[0].Poll(done[:])) != 0 {
				b.Fatal("a completion from nowhere")
			}
		}
	})
}
