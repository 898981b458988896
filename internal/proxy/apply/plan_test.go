package apply

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// traffic is a kind of work that a grid of threads sends: count operations, of which a message holds perJob.
type traffic struct {
	count, perJob int
	stages        int // the most that its burst may take
	pack          func(p *wire.Packer, i uint64)
}

const trafficHeap = 8 << 20

var trafficData = func() []byte {
	data := make([]byte, 32<<10)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it cannot fail
	return data
}()

// apart spreads the first 2^19 numbers over the heap's words.
func apart(i uint64) uint64 { return i * 40503 * 16 % trafficHeap }

var traffics = map[string]traffic{
	"scattered puts": {65536, 4000, 1, func(p *wire.Packer, i uint64) { p.Value(apart(i), i, 8) }},
	"rows of puts":   {65536, 4000, 1, func(p *wire.Packer, i uint64) { p.Value(apart(i/32)*32%trafficHeap+i%32*8, i, 8) }},
	"scattered adds": {65536, 2000, 32, func(p *wire.Packer, i uint64) { p.Atomic(apart(i), add64(i), false) }},
	"narrow adds":    {8192, 2000, 3, func(p *wire.Packer, i uint64) { p.Atomic(4*i, amo.Op{Kind: amo.Add, Operand: i}, true) }},
	"tickets":        {8192, 2000, 1, func(p *wire.Packer, i uint64) { p.Atomic(i%3*8, add64(1), i > 5) }},
	"compare-swaps": {8192, 2000, 4, func(p *wire.Packer, i uint64) {
		p.Atomic(apart(i), amo.Op{Kind: amo.CompareSwap | amo.Wide, Operand: i, Comparand: i % 2 * le.Uint64(trafficData[apart(i)%32768:])}, true)
	}},
	"scattered gets": {8192, 4000, 4, func(p *wire.Packer, i uint64) { p.Record(wire.Get, apart(i)+i%2*4, 4) }},
	"long gets":      {400, 30, 2, func(p *wire.Packer, i uint64) { p.Record(wire.Get, i*10007, 1+i*13) }},
	"words with signals": {1000, 500, 2, func(p *wire.Packer, i uint64) {
		p.Value(16*i, i, 8)
		p.Record(wire.Set, 16*i+8, i)
	}},
	"tokens with signals": {128, 4, 2, func(p *wire.Packer, i uint64) {
		p.Data(4096+i*37%128*15001, trafficData[i:][:14<<10])
		p.Record(wire.Add, i%8*8, 1)
	}},
	"fenced flags": {100, 50, 101, func(p *wire.Packer, i uint64) {
		p.Data(4096+i*1024, trafficData[i:][:1000])
		p.Record(wire.Fence, 0)
		p.Value(8*i, i, 8)
	}},
}

func (c traffic) jobs(r *rig) (jobs []Job) {
	for first := 0; first < c.count; first += c.perJob {
		jobs = append(jobs, r.job(0, func(p *wire.Packer) {
			for i := first; i < min(c.count, first+c.perJob); i++ {
				c.pack(p, uint64(i))
			}
		}))
	}
	return jobs
}

// checkTraffics compares the bursts with what a host heap makes of the same records.
func checkTraffics(t *testing.T, r *rig) {
	r.burst.minWait = time.Minute
	for name, c := range traffics {
		want := bytes.Repeat(trafficData, 2*trafficHeap/len(trafficData))
		r.fill(t, want)
		jobs := c.jobs(r)
		if r.gpu != nil {
			r.gpu.Copies.Store(0)
			r.gpu.Stores.Store(0)
		}
		start := time.Now()
		r.run(t, jobs...)
		t.Logf("%s: %d in %v", name, c.count, time.Since(start))
		if r.gpu != nil {
			r.expect(t, 0, 0, 0)
			if kernels := r.gpu.Bursts.Swap(0); kernels != 1 {
				t.Errorf("%s took %d kernels", name, kernels)
			}
		}
		if stages := len(r.burst.plan.stages); stages > c.stages {
			t.Errorf("%s took %d stages, want at most %d", name, stages, c.stages)
		}
		for i, job := range jobs {
			response := make([]byte, len(job.Response))
			Records(want, job.Records, response)
			if !bytes.Equal(job.Response, response) {
				t.Errorf("%s: job %d has the wrong response", name, i)
			}
		}
		r.holds(t, want)
	}
}

func TestAGridsTrafficTakesOneKernel(t *testing.T) { checkTraffics(t, newRig(t, mode{}, trafficHeap)) }

func TestGPUAGridsTrafficTakesOneKernel(t *testing.T) { checkTraffics(t, gpuRig(t, trafficHeap)) }

// checkGatheredPuts applies fragments of many runs, as rendezvous puts bring them, each followed by its signals.
func checkGatheredPuts(t *testing.T, r *rig) {
	const fragments, runs, length, first = 4, 16, 14<<10 + 8, 4096 + 3
	r.burst.minWait = time.Minute
	want := make([]byte, 2*r.own.Size)
	var jobs []Job
	for f := range uint64(fragments) {
		job := Job{Heap: r.own.Base, Address: r.own.Base, Data: r.pinned[f<<18+first%8:][:runs*length]}
		for i := range uint64(runs) {
			offset, data := first+(i*fragments+f)*(length+8), job.Data[i*length:][:length]
			copy(data, trafficData[f*runs+i:])
			copy(want[offset:], data)
			job.Parts = append(job.Parts, Part{Offset: offset, Length: length})
			le.PutUint64(want[8*i:], f+1)
		}
		jobs = append(jobs, job, r.job(0, func(p *wire.Packer) {
			for i := range uint64(runs) {
				p.Record(wire.Add, 8*i, 1)
			}
		}))
	}
	start := time.Now()
	r.run(t, jobs...)
	t.Logf("%d bytes in %v", fragments*runs*length, time.Since(start))
	if r.gpu != nil {
		r.expect(t, 0, 0, 0)
		if kernels, stages := r.gpu.Bursts.Load(), len(r.burst.plan.stages); kernels != 1 || stages != 2 {
			t.Errorf("they took %d kernels, and the last %d stages", kernels, stages)
		}
	}
	r.holds(t, want)
}

func TestGatheredPutsShareAKernelWithTheirSignals(t *testing.T) {
	checkGatheredPuts(t, newRig(t, mode{}, 1<<20))
}

func TestGPUGatheredPutsShareAKernelWithTheirSignals(t *testing.T) {
	checkGatheredPuts(t, gpuRig(t, 1<<20))
}

func TestContendedSwapsTakeNoKernel(t *testing.T) {
	r := newRig(t, mode{}, 64)
	r.run(t, r.job(0, func(p *wire.Packer) {
		for i := range uint64(1000) {
			p.Atomic(8, amo.Op{Kind: amo.Swap, Operand: i + 1}, true)
		}
	}))
	r.expect(t, 1, 3, 0)
	if r.gpu.Bursts.Load() != 0 {
		t.Error("a kernel took a stage for each swap")
	}
}

// BenchmarkPlan is the CPU's share of a burst.
func BenchmarkPlan(b *testing.B) {
	var p plan
	p.init(make([]byte, arenaSize), 0)
	for name, c := range traffics {
		jobs := c.jobs(new(rig))
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				p.reset(0)
				for i := range jobs {
					_, err := p.addJob(&jobs[i], 0)
					must(b, err)
				}
				p.endStage()
				p.respond(jobs)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*c.count), "ns/operation")
		})
	}
}
