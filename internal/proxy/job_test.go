package proxy_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/cmdq"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/proxy/rma"
	"github.com/warprail/warprail/internal/testkit/sim"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/gpudirect"
)

const (
	maxLength   = 2600 // of a transfer: several fragments
	peerTimeout = time.Second
	callTimeout = time.Minute
)

// The buffers are tiny, so that short scripts cut transfers up and run out of every pool.
var tinySizes = rma.Sizes{Message: 512, Bounce: 512, Transfer: 1024, Packed: 320, Window: 1024, Writes: 4, Depth: 2}

// How a PE's NIC reaches its device heap.
const (
	staged = iota
	direct
	directWithFlush
)

// peSpec is one PE of a scenario.
type peSpec struct {
	Domain, GPUDirect int    // PEs of one domain map each other
	Scripts           [][]op // one for each thread
	ClosesEarly       bool   // straight after its scripts, with no quiet
}

// scenario is all that a run depends on.
type scenario struct {
	Seed               uint64
	PEs                []peSpec
	Network            sim.Network
	Jitter, CopyJitter time.Duration
	Map, SameGPU       bool
	CrashAfter         int  // events before the last PE crashes; 0 for never
	Announced          bool // the others are told of that
	FailedOperation    int  // the number of the fabric operation that fails; 0 for none
	CopyQueueDepth     int
	MaxSegment         int // bytes
	Rails              int
}

// job is a scenario that is running.
type job struct {
	scenario
	world    *sim.World
	bus      sim.Bus
	networks []sim.Network // one for each rail
	pes      []*pe
	ordered  []*effect // those that follow others, and have yet to show
	patterns int
	extents  [2]int          // of the host heaps and the device heaps
	cut      map[[2]int]bool // the links that have failed
	stopping bool
	failure  error
}

type pe struct {
	job        *job
	rank       int
	process    *sim.Process
	memory     *device.Memory
	self       *ipc.Self
	gpu        *sim.GPU
	endpoint   transport.Endpoint
	copyQueues [2]*sim.CopyQueue
	engine     *proxy.Engine
	hostQueue  cmdq.HostQueue
	arenas     [localKinds]*arena
	playing    int // threads that are in their scripts
	closing    bool
	closed     bool
	toldOfLoss bool
}

func (p *pe) heap(device bool) *arena {
	if device {
		return p.arenas[inDeviceHeap]
	}
	return p.arenas[inHostHeap]
}

func (j *job) fail(format string, args ...any) {
	if j.failure == nil {
		j.failure = fmt.Errorf("at %v: %w", j.world.Now(), fmt.Errorf(format, args...))
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// mayLose reports whether one PE has a reason to find another gone. Otherwise that one is live.
func (j *job) mayLose(rank, other int) bool {
	p := j.pes[other]
	return p.closing || p.process.Frozen || j.cut[[2]int{min(rank, other), max(rank, other)}]
}

func newJob(s scenario) *job {
	j := &job{scenario: s, world: sim.NewWorld(s.Seed), cut: map[[2]int]bool{}}
	j.world.Jitter = s.Jitter
	j.Network.Fails = func(origin, target int) bool {
		j.FailedOperation--
		if j.FailedOperation != 0 || origin == target {
			return false
		}
		j.cut[[2]int{min(origin, target), max(origin, target)}] = true
		return true
	}
	j.networks = slices.Repeat([]sim.Network{j.Network}, max(s.Rails, 1))
	for rank := range s.PEs {
		j.pes = append(j.pes, j.newPE(rank))
	}
	var infos []rma.EndpointInfo
	for _, p := range j.pes {
		p.engine = must(proxy.New(context.Background(), p.config()))
		infos = append(infos, p.engine.EndpointInfo())
	}
	for _, p := range j.pes {
		must(0, p.engine.Start(proxy.Job{Endpoints: infos, LocalPEs: 1, Connect: transport.Endpoint.Connect}))
		buffer := p.arenas[inBuffer].memory
		must(p.engine.Regions.Register(context.Background(), buffer, ring.Heap{Size: uint64(len(buffer))}))
		p.engine.SetHostQueue(p.hostQueue)
		p.process.Poll(s.Jitter, p.engine.Step)
	}
	return j
}

func (j *job) newPE(rank int) *pe {
	p := &pe{job: j, rank: rank, process: j.world.NewProcess(), gpu: j.bus.NewGPU(heapSize + heapSize/2), memory: must(device.NewMemory(nil, 0))}
	p.self = must(ipc.New(p.memory, ipc.Range{Size: 4096}, ipc.Range{}, false))
	p.self.Device = p.gpu.Base
	p.self.Host = device.Mapping{Bytes: make([]byte, heapSize), Address: 1} // pinned
	j.bus.Pin(p.self.Host.Bytes[reserveAt:])
	p.copyQueues[0] = j.bus.ToDevice(p.process, p.gpu, j.CopyQueueDepth, j.CopyJitter)
	p.copyQueues[1] = j.bus.FromDevice(p.process, j.CopyQueueDepth, j.CopyJitter)
	p.hostQueue = cmdq.HostQueue{Slots: make([]ring.Slot, 64), Head: new(uint64), Tail: new(uint64)}
	p.arenas[inHostHeap], p.arenas[inBuffer] = j.newHeapArena(0, p.self.Host.Bytes), newArena(make([]byte, heapSize/2))
	p.arenas[inDeviceHeap], p.arenas[inDeviceMemory] = j.newHeapArena(1, p.gpu.Memory[:heapSize]), newArena(p.gpu.Memory[heapSize:])
	return p
}

func (p *pe) config() proxy.Config {
	j, spec := p.job, p.job.PEs[p.rank]
	cfg := proxy.Config{
		Rank: p.rank, Size: len(j.pes), Memory: p.memory,
		Heaps:   rma.Heaps{Host: p.self.Host, Device: ring.Heap{Base: p.gpu.Base, Size: heapSize}, Layout: [2]rma.Layout{layout, layout}},
		Timeout: callTimeout, PeerTimeout: peerTimeout, Logger: slog.New(slog.DiscardHandler),
		Simulation: &proxy.Simulation{Clock: p.process, Yield: p.process.Yield, ToDevice: p.copyQueues[0], FromDevice: p.copyQueues[1], GPU: p.gpu, Sizes: tinySizes},
		Inquire:    func(time.Duration) { j.tellOthers(p, func(other *pe) { p.hearProgress(other) }) },
		Suspect:    func(rank int) { j.tellOthers(p, func(other *pe) { other.engine.Peers.Suspected(rank, p.rank) }) },
	}
	if j.Map {
		cfg.Mapped = make([]*ipc.Peer, len(j.pes))
		for rank, other := range j.pes {
			if j.PEs[rank].Domain == spec.Domain {
				mapped := other.self.Peer
				mapped.SameGPU = j.SameGPU || other == p
				cfg.Mapped[rank] = &mapped
			}
		}
	}
	if !j.Map || slices.Contains(cfg.Mapped, nil) {
		p.endpoint = must(sim.OpenRails(j.networks, p.process, p.gpu))
		cfg.Endpoint = p.endpoint
		if spec.GPUDirect != staged {
			p.gpu.NeedsFlush = spec.GPUDirect == directWithFlush
			cfg.Direct = must(gpudirect.On(p.endpoint, p.gpu, p.gpu.Base+reserveAt, heapSize-reserveAt))
		}
	}
	return cfg
}

// tellOthers stands for the job's membership service, which reaches the other PEs outside the fabric.
func (j *job) tellOthers(from *pe, tell func(other *pe)) {
	for _, other := range j.pes {
		if other != from {
			other.process.AfterFunc(j.world.UpTo(time.Millisecond), func() { tell(other) })
		}
	}
}

func (p *pe) hearProgress(other *pe) {
	if ago, seen := other.engine.Peers.LastProgress(p.rank); seen {
		p.engine.Peers.Progressed(other.rank, ago)
	}
}

// start runs the PE's scripts. The thread that ends last closes the PE.
func (p *pe) start() {
	j, spec := p.job, p.job.PEs[p.rank]
	p.playing = len(spec.Scripts)
	var threads []*thread
	for _, script := range spec.Scripts {
		t := &thread{pe: p, words: map[wordKey]*word{}}
		threads = append(threads, t)
		if !spec.ClosesEarly {
			script = append(slices.Clone(script), op{Kind: opQuiet})
		}
		p.process.Go(func() {
			t.play(script)
			p.playing--
			if p.playing > 0 {
				return
			}
			for !spec.ClosesEarly && !j.stopping {
				p.process.Yield()
			}
			p.close(threads)
		})
	}
}

func (p *pe) close(threads []*thread) {
	p.job.finishGrowing()
	p.closing = true
	err := p.engine.Shut(nil)
	for _, t := range threads {
		t.name = fmt.Sprintf("PE %d's close", p.rank)
		if err == nil && !p.job.stopping {
			t.checkComplete()
		} else if !errors.Is(err, errs.ErrTimeout) || !p.job.hasFault() {
			t.check(err)
		}
	}
	p.closed = true
	p.job.tellOthers(p, func(other *pe) { other.engine.Peers.Left(p.rank) })
}

func (j *job) hasFault() bool { return len(j.cut) > 0 || j.pes[len(j.pes)-1].process.Frozen }

func (j *job) crash(p *pe) {
	if p.closing {
		return
	}
	p.process.Frozen = true
	if j.Announced {
		j.tellOthers(p, func(other *pe) { other.engine.Peers.Lose(p.rank, errs.ErrPeerLost, false) })
	}
}

// await runs the world, with the model watching, until every PE that has not crashed meets the condition.
func (j *job) await(what string, condition func(p *pe) bool) {
	done := j.world.Run(2*callTimeout, func() bool {
		j.checkOrder()
		j.CrashAfter--
		if j.CrashAfter == 0 {
			j.crash(j.pes[len(j.pes)-1])
		}
		return j.failure != nil || !slices.ContainsFunc(j.pes, func(p *pe) bool { return !p.process.Frozen && !condition(p) })
	})
	if !done {
		j.fail("the job hangs before %s", what)
	}
}

// unfinished keeps the jobs that could not close, since collecting their pinned buffers would end the test.
var unfinished = map[*job]bool{}

// run plays the scenario, and returns the first broken promise.
func (j *job) run() error {
	unfinished[j] = true
	for _, p := range j.pes {
		p.start()
	}
	j.await("its scripts end", func(p *pe) bool { return p.playing == 0 && (p.closed || !j.PEs[p.rank].ClosesEarly) })
	j.CrashAfter, j.FailedOperation = 0, 0
	j.checkRest()
	failure := j.failure
	j.failure, j.ordered, j.stopping = nil, nil, true
	for _, p := range j.pes {
		p.process.Frozen = false
		p.engine.Errors.Interrupt(errs.ErrClosed)
		p.process.Wake()
	}
	j.await("it closes", func(p *pe) bool { return p.closed })
	for _, p := range j.pes {
		j.failure = errors.Join(j.failure, p.engine.Free())
	}
	if j.failure == nil {
		delete(unfinished, j)
	}
	return cmp.Or(failure, j.failure)
}

// held lists what the PE's engine has in use.
func (p *pe) held() []string {
	held := p.engine.RMA.BuffersInUse()
	if laggard := p.engine.RMA.Laggard(); laggard != nil {
		held = append(held, fmt.Sprintf("%+v for PE %d", laggard.Outstanding(), laggard.Rank))
	}
	return held
}

// checkRest checks the state that the last quiets have left.
func (j *job) checkRest() {
	// A silent fabric keeps for good the buffers of operations to a PE that is gone.
	leaks := j.Network.Silent && (j.hasFault() || slices.ContainsFunc(j.pes, func(p *pe) bool { return p.closed }))
	if !leaks && !j.hasFault() {
		j.await("every pool is full", func(p *pe) bool { return p.closed || len(p.held()) == 0 })
	}
	for _, p := range j.pes {
		if held := p.held(); j.failure != nil && len(held) > 0 {
			j.failure = fmt.Errorf("%w; PE %d holds %q", j.failure, p.rank, held)
		}
		for rank := range j.pes {
			if err := p.engine.Peers.Gone(rank); err != nil && !p.closed && !j.mayLose(p.rank, rank) {
				j.fail("PE %d has lost a live peer: %v", p.rank, err)
			}
		}
		for kind, a := range p.arenas {
			if a != nil && a.stray() >= 0 {
				j.fail("no call names the value at offset %d of PE %d's memory %d", a.stray(), p.rank, kind)
			}
		}
	}
}
