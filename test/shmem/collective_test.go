package shmem_test

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/warprail/warprail/internal/core/team"
	"github.com/warprail/warprail/internal/testkit/testenv"

	"gonum.org/v1/gonum/floats"

	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/testkit/reorder"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/internal/testkit/standin"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// where is the memory of one span in a trial.
type where int

const (
	inHostHeap where = iota
	inDeviceHeap
	inSlice
	inGPUBuffer
	shiftedInHeap // at an index of its own on each member
	wheres
)

// caller is the interface through which a member makes a call.
type caller int

const (
	byDo caller = iota
	byStart
	byStream
	byGraph
	callers
)

// trial is one collective call on int32s, which every member draws alike.
type trial struct {
	kind     collective.Kind
	op       shmem.Op
	root     int
	counts   [][]int // from each member to each
	dst, src []where
	inPlace  bool
	by       []caller
}

func drawTrial(r *rand.Rand, kind collective.Kind, n, most int) trial {
	c := trial{kind: kind, op: shmem.Op(r.IntN(int(shmem.Average) + 1)), root: r.IntN(n), inPlace: r.IntN(3) == 0}
	c.by = slices.Repeat([]caller{[]caller{byStart, byDo, byDo, byDo}[r.IntN(4)]}, n)
	if kind >= collective.ReduceScatter {
		most /= n
	}
	count := []int{r.IntN(3), r.IntN(200), r.IntN(most/16 + 1), most/2 + r.IntN(most/2), most - r.IntN(3)}[r.IntN(5)]
	dst, src, alike := where(r.IntN(int(wheres))), where(r.IntN(int(wheres))), r.IntN(4)
	switch alike {
	case 0:
		dst, src = where(r.IntN(2)), where(r.IntN(2))
	case 1:
		dst, src = inHostHeap, inHostHeap
	}
	for from := range n {
		if alike == 2 {
			dst, src = where(r.IntN(int(wheres))), where(r.IntN(int(wheres)))
		}
		c.dst, c.src, c.counts = append(c.dst, dst), append(c.src, src), append(c.counts, slices.Repeat([]int{count}, n))
		for to := range n {
			switch {
			case kind == collective.AllGatherV && to > 0:
				c.counts[from][to] = c.counts[from][0]
			case kind == collective.ReduceScatterV && from > 0:
				c.counts[from][to] = c.counts[0][to]
			case kind == collective.AllToAllV && c.inPlace && to < from:
				c.counts[from][to] = c.counts[to][from]
			case kind == collective.AllGatherV || kind == collective.AllToAllV || kind == collective.ReduceScatterV:
				c.counts[from][to] = r.IntN(count+1) * min(r.IntN(4), 1)
			}
		}
	}
	return c
}

func total(counts []int) (sum int) {
	for _, count := range counts {
		sum += count
	}
	return sum
}

// scatters reports whether a source has a block for each member.
func (c *trial) scatters() bool {
	return c.kind == collective.ReduceScatter || c.kind >= collective.AllToAll && c.kind != collective.Gather
}

// source is what a member gives: a stretch of the pool.
func (c *trial) source(pool []int32, member int) []int32 {
	n := c.counts[member][0]
	if c.scatters() {
		n = total(c.counts[member])
	}
	return pool[7*member+c.root:][:n]
}

//go:norace
func combineInto(dst, src []int32, op shmem.Op) {
	for i, b := range src {
		a := dst[i]
		dst[i] = [...]int32{
			shmem.Sum: a + b, shmem.Product: a * b, shmem.Min: min(a, b), shmem.Max: max(a, b),
			shmem.And: a & b, shmem.Or: a | b, shmem.Xor: a ^ b, shmem.Average: a + b,
		}[op]
	}
}

// serially works out a member's result, and what it receives from each.
func (c *trial) serially(pool []int32, me int) (want []int32, received []int) {
	for from, counts := range c.counts {
		block := c.source(pool, from)
		if c.scatters() {
			block = block[total(counts[:me]):][:counts[me]]
		}
		received = append(received, len(block))
		switch {
		case (c.kind == collective.Broadcast || c.kind == collective.Scatter) && from != c.root:
		case c.kind.Reduces() && from > 0:
			combineInto(want, block, c.op)
		default:
			want = append(want, block...)
		}
	}
	if c.kind.Reduces() && c.op == shmem.Average {
		for i := range want {
			want[i] /= int32(len(c.counts))
		}
	}
	return want, received
}

// room is memory of every kind for one span.
type room struct {
	arrays  [2]*shmem.Array[int32]
	buffer  *gpu.Buffer[int32] // on a real GPU
	outside uint64             // the address of such a buffer on the stand-in
}

// newRoom returns a room for n elements, and what frees its buffer.
func newRoom(t *testing.T, pe *shmem.PE, n int) (r room, free func()) {
	r.arrays = AllocPair[int32](t, pe, n)
	memory := Core(pe).Heaps().Memory
	if fake, ok := memory.GPU().(*standin.GPU); ok {
		r.outside = Must(fake.Alloc(4 * uint64(n)))
		memory.OnFree(func() error { return fake.Free(r.outside) }) // the stand-in frees nothing beside a live PE
		return r, func() {}
	}
	r.buffer = Must(gpu.Alloc[int32](GPUOf(pe), n))
	return r, func() { Check(r.buffer.Free()) }
}

// fill puts data in some memory, and returns its spans and the way to read it.
func (r *room) fill(pe *shmem.PE, w where, data []int32) (part func(at, n int) shmem.Span[int32], read func() []int32) {
	a, index := r.arrays[shmem.Host], 1
	switch {
	case w == inSlice:
		s := slices.Clone(data)
		return func(at, n int) shmem.Span[int32] { return shmem.Slice(s[at:][:n]) }, func() []int32 { return s }
	case w == inGPUBuffer && r.buffer != nil:
		Check(r.buffer.CopyIn(0, data))
		return func(at, n int) shmem.Span[int32] { return shmem.OnGPU(r.buffer, at, n) }, func() []int32 {
			got := make([]int32, len(data))
			Check(r.buffer.CopyOut(got, 0))
			return got
		}
	case w == inGPUBuffer:
		memory, buffer := Core(pe).Heaps().Memory, memref.OfDevice(r.outside, len(data), 4, nil)
		Check(memory.CopyIn(context.Background(), r.outside, memref.BytesOf(data)))
		return func(at, n int) shmem.Span[int32] { return shmem.Span[int32](buffer.Sub(at, n)) }, func() []int32 {
			got := make([]int32, len(data))
			Check(memory.CopyOut(context.Background(), memref.BytesOf(got), r.outside))
			return got
		}
	case w == shiftedInHeap:
		index = pe.Rank()
	case w != inHostHeap:
		a = r.arrays[shmem.Device]
	}
	Check(a.CopyIn(index, data))
	return func(at, n int) shmem.Span[int32] { return a.Span(index+at, n) }, func() []int32 {
		got := make([]int32, len(data))
		Check(a.CopyOut(got, index))
		return got
	}
}

// call makes this member's call, and waits for its end. s may be nil if no member uses a stream.
func (c *trial) call(ctx context.Context, t *shmem.Team, s *Stream, call shmem.Collective) {
	var graph Graph
	if c.by[t.Rank()] == byGraph {
		graph = s.Capture(func() { s.Post(shmem.OnTeam(t, call)) })
		defer graph.Close()
	}
	// The driver may wait for another member's kernel while it makes or destroys a graph.
	hasGraph := slices.Contains(c.by, byGraph)
	if hasGraph {
		Check(t.Sync(ctx))
	}
	switch c.by[t.Rank()] {
	case byStart:
		Check(t.Start(ctx, call).Wait(ctx))
	case byStream:
		s.Post(shmem.OnTeam(t, call))
		s.Finish(ctx)
	case byGraph:
		graph.Launch(s)
		s.Finish(ctx)
	default:
		Check(t.Do(ctx, call))
	}
	if hasGraph {
		Check(t.Sync(ctx))
	}
}

func (c *trial) run(ctx context.Context, pe *shmem.PE, t *shmem.Team, s *Stream, rooms *[2]room, pool []int32) {
	const guard = 2
	me := t.Rank()
	given := c.source(pool, me)
	want, received := c.serially(pool, me)
	inPlace := c.inPlace || c.kind == collective.Broadcast
	before, dstAt, srcAt := slices.Clone(pool[1000:][:len(want)+2*guard]), guard, guard
	if inPlace {
		before = slices.Clone(pool[1000:][:max(len(want), len(given))+2*guard])
		switch c.kind {
		case collective.ReduceScatter, collective.ReduceScatterV, collective.Scatter:
			dstAt += total(c.counts[me][:me])
		case collective.AllGather, collective.AllGatherV, collective.Gather:
			srcAt += total(received[:me])
		}
		copy(before[srcAt:], given)
	}
	part, read := rooms[0].fill(pe, c.dst[me], before)
	var src shmem.Span[int32]
	dst, readSource := part(dstAt, len(want)), func() []int32 { return given }
	if inPlace {
		src = part(srcAt, len(given))
	} else {
		part, readSource = rooms[1].fill(pe, c.src[me], given)
		src = part(0, len(given))
	}
	call := [...]shmem.Collective{
		shmem.Broadcast(dst, c.root), shmem.Reduce(dst, src, c.op, c.root), shmem.AllReduce(dst, src, c.op), shmem.ReduceScatter(dst, src, c.op),
		shmem.AllGather(dst, src), shmem.AllGatherV(dst, src, received), shmem.AllToAll(dst, src), shmem.AllToAllV(dst, src, received, c.counts[me]),
		shmem.Gather(dst, src, c.root), shmem.Scatter(dst, src, c.root), shmem.ReduceScatterV(dst, src, c.op, c.counts[me]),
	}[c.kind]
	c.call(ctx, t, s, call)
	if c.kind != collective.Reduce && c.kind != collective.Gather || me == c.root {
		copy(before[dstAt:], want)
	}
	name := fmt.Sprintf("%s %+v", c.kind, *c)
	ExpectEqual(name, read(), before)
	ExpectEqual("the source of "+name, readSource(), given)
}

// shrink gives the team so little scratch that short calls need many windows.
func shrink(t *shmem.Team, bytes int) {
	Check(t.Do(context.Background(), shmem.Broadcast(shmem.Span[byte]{}, 0)))
	runner := (*team.Team)(t).Runner()
	runner.Scratch = runner.Scratch.Part(0, bytes)
}

func runTrials(t *testing.T, cfg Config, pes, rounds, most int, team func(pe *shmem.PE) *shmem.Team) {
	runVariedTrials(t, cfg, pes, rounds, most, team, variation{})
}

// variation changes each trial once it is drawn. A round has a trial of every kind.
type variation struct {
	change      func(c *trial, r *rand.Rand, round int)
	needsStream bool
}

// runVariedTrials is runTrials with a variation.
func runVariedTrials(t *testing.T, cfg Config, pes, rounds, most int, team func(pe *shmem.PE) *shmem.Team, vary variation) {
	seed := testenv.Seed(t) * uint64(pes)
	for _, char := range t.Name() {
		seed = collective.Mix(seed, uint64(char))
	}
	pool, r := make([]int32, most+2000), rand.New(rand.NewPCG(seed, 0))
	for i := range pool {
		pool[i] = int32(r.Uint32() | 1)
	}
	cfg.HeapSize, cfg.HostHeapSize = 16*uint64(len(pool)), 16*uint64(len(pool))
	RunJob(t, pes, cfg, func(pe *shmem.PE) {
		ctx := t.Context()
		var rooms [2]room
		for i := range rooms {
			var free func()
			rooms[i], free = newRoom(t, pe, len(pool))
			defer free()
		}
		var s *Stream
		if vary.needsStream {
			s = NewStream(pe)
			defer s.Close()
			Check(pe.Barrier(ctx))
		}
		team, r := team(pe), rand.New(rand.NewPCG(seed, 1))
		const kinds = int(collective.ReduceScatterV) + 1
		for i := 0; i < kinds*rounds && team != nil; i++ {
			c := drawTrial(r, collective.Kind(i%kinds), team.Size(), most)
			if vary.change != nil {
				vary.change(&c, r, i/kinds)
			}
			c.run(ctx, pe, team, s, &rooms, pool)
		}
		Check(pe.Barrier(ctx))
	})
}

// onHosts puts the PEs whose characters in hosts are equal on one host.
func onHosts(cfg Config, hosts string) Config {
	cfg.Transport, cfg.Hooks.Host = "auto", func(rank int) string { return hosts[rank:][:1] }
	return cfg
}

// brisk is the hostile fabric without its long delays.
func brisk(t testing.TB) reorder.Options {
	return reorder.Options{Seed: testenv.Seed(t), MaxDelay: 20_000, MaxTransfer: 8 << 10, MaxSend: 1 << 10, RefuseRate: 0.1}
}

func TestCollectivesMatchASerialReference(t *testing.T) {
	narrow := func(pe *shmem.PE) *shmem.Team {
		team := Must(pe.World().SplitStrided(t.Context(), pe.Size()-1, -1, pe.Size()))
		shrink(team, 64<<10)
		return team
	}
	for _, hosts := range []string{"a", "aa", "aaa", "aaaaaaaa", "ab", "abcde", "aabb", "abacaba"} {
		t.Run(hosts, func(t *testing.T) {
			cfg, _ := WithStandIn(t, Small())
			cfg.Transport = "ipc"
			if hosts[1:] != hosts[:len(hosts)-1] {
				cfg, _ = OverReorder(cfg, brisk(t))
				cfg = onHosts(cfg, hosts)
			}
			runTrials(t, cfg, len(hosts), max(Scaled(6), 2), 15_000, narrow)
		})
	}
	t.Run("gpudirect", func(t *testing.T) {
		cfg, _ := OverGPUDirect(t, Small(), standin.RDMA{DMABuf: true, Unordered: true})
		runTrials(t, cfg, 3, 2, 15_000, narrow)
	})
	t.Run("long", func(t *testing.T) {
		cfg, _ := WithStandIn(t, Small())
		EachTransport(t, cfg, func(t *testing.T, cfg Config) { runTrials(t, cfg, 3, 1, 300_000, (*shmem.PE).World) })
	})
}

func TestCollectivesReadBlocksOfManyStrides(t *testing.T) {
	if idle.Cores() < 2 {
		t.Skip("members that share a core read without a stride")
	}
	RunJob(t, 2, OverFabric(t, Small(), "fabric:tcp"), func(pe *shmem.PE) {
		stride := Core(pe).Engine().Stride()
		Expect(stride <= 1<<20, "the stride is %d", stride)
		ctx, me, n := t.Context(), pe.Rank(), 3*stride+5
		var sent [2][]byte
		for rank := range sent {
			sent[rank] = make([]byte, 2*n)
			Must(rand.NewChaCha8([32]byte{byte(rank)}).Read(sent[rank]))
		}
		want := slices.Concat(sent[0][me*n:][:n], sent[1][me*n:][:n])

		src, dst := Must(shmem.Alloc[byte](ctx, pe, 2*n, shmem.Host)), Must(shmem.Alloc[byte](ctx, pe, 2*n, shmem.Host))
		Check(src.CopyIn(0, sent[me]))
		Check(pe.World().Do(ctx, shmem.AllToAll(dst.Span(0, 2*n), src.Span(0, 2*n))))
		Expect(bytes.Equal(dst.Local(), want), "an all-to-all between heaps is wrong")

		got := make([]byte, 2*n)
		Check(pe.World().Do(ctx, shmem.AllToAll(shmem.Slice(got), shmem.Slice(sent[me]))))
		Expect(bytes.Equal(got, want), "an all-to-all between slices is wrong")
	})
}

func TestCollectivesOnAGPU(t *testing.T) {
	base := WithGPU(t, Small())
	for name, cfg := range map[string]Config{"ipc": base, "tcp": OverFabric(t, base, "fabric:tcp"), "pairs": Mixed(base)} {
		t.Run(name, func(t *testing.T) { runTrials(t, cfg, 4, 8, 600_000, (*shmem.PE).World) })
	}
}

func TestTeamsBeyondOneStepOfVotes(t *testing.T) {
	for _, hosts := range []string{"aaaaaaaaaaaaaaaaaaa", "abcdefghijk"} {
		cfg, _ := OverReorder(Small(), reorder.Options{})
		RunJob(t, len(hosts), onHosts(cfg, hosts), func(pe *shmem.PE) {
			n, sum := pe.Size(), []int{pe.Rank()}
			Check(pe.World().Do(t.Context(), shmem.AllReduce(shmem.Slice(sum), shmem.Slice(sum), shmem.Sum)))
			Expect(sum[0] == n*(n-1)/2, "the sum is %d", sum[0])
			// So little scratch has no room for a piece for every member.
			shrink(pe.World(), 64<<10)
			blocks, want := make([]byte, n*5000), make([]byte, n*5000)
			for i := range n {
				copy(blocks[i*5000:], strconv.Itoa(100*pe.Rank()+i))
				copy(want[i*5000:], strconv.Itoa(100*i+pe.Rank()))
			}
			Check(pe.World().Do(t.Context(), shmem.AllToAll(shmem.Slice(blocks), shmem.Slice(blocks))))
			ExpectEqual("all-to-all", blocks, want)
		})
	}
}

func TestFloatSumsHaveTheSameBitsEverywhereAndAlways(t *testing.T) {
	const hosts = "aabcb"
	sizes := []int{1, 200, 20_000}
	terms := func(rank, n int) []float64 {
		s, r := make([]float64, n), rand.New(rand.NewPCG(uint64(rank), 0))
		for i := range s {
			s[i] = math.Ldexp(r.Float64(), r.IntN(40))
		}
		return s
	}
	var sums [2][len(hosts)][][]float64
	for attempt := range sums {
		network := brisk(t)
		network.Seed += uint64(attempt)
		cfg, _ := OverReorder(Small(), network)
		RunJob(t, len(hosts), onHosts(cfg, hosts), func(pe *shmem.PE) {
			for _, n := range sizes {
				sum := terms(pe.Rank(), n)
				data := shmem.Slice(sum)
				if attempt == 1 { // the kind of memory makes no difference either
					a := Must(shmem.Alloc[float64](t.Context(), pe, n, shmem.Host))
					Check(a.CopyIn(0, sum))
					sum, data = a.Local(), a.Span(0, n)
				}
				Check(pe.World().Do(t.Context(), shmem.AllReduce(data, data, shmem.Sum)))
				sums[attempt][pe.Rank()] = append(sums[attempt][pe.Rank()], slices.Clone(sum))
			}
		})
	}
	for i, n := range sizes {
		want := make([]float64, n)
		for rank := range len(hosts) {
			floats.Add(want, terms(rank, n))
			if !slices.Equal(sums[0][rank][i], sums[0][0][i]) || !slices.Equal(sums[1][rank][i], sums[0][0][i]) {
				t.Errorf("PE %d has other bits in a sum of %d", rank, n)
			}
		}
		if !floats.EqualApprox(sums[0][0][i], want, 1e-14) {
			t.Errorf("the sum of %d is not gonum's", n)
		}
	}
}

// reducesAs checks the reductions of -2, 3 and 5, or of 2, 3 and 5 for an unsigned type.
func reducesAs[T comparable](pe *shmem.PE, of func(int) T, first int) {
	for op, want := range []int{shmem.Sum: first + 8, shmem.Product: first * 15, shmem.Min: first, shmem.Max: 5} {
		data := []T{of([]int{first, 3, 5}[pe.Rank()])}
		Check(pe.World().Do(context.Background(), shmem.AllReduce(shmem.Slice(data), shmem.Slice(data), shmem.Op(op))))
		Expect(data[0] == of(want), "the %v of %T is %v", shmem.Op(op), data, data[0])
	}
}

func TestEveryNumberTypeReduces(t *testing.T) {
	type celsius float32
	RunJob(t, 3, Small(), func(pe *shmem.PE) {
		reducesAs(pe, func(v int) int { return v }, -2)
		reducesAs(pe, func(v int) int8 { return int8(v) }, -2)
		reducesAs(pe, func(v int) int16 { return int16(v) }, -2)
		reducesAs(pe, func(v int) int64 { return int64(v) }, -2)
		reducesAs(pe, func(v int) uint { return uint(v) }, 2)
		reducesAs(pe, func(v int) uint8 { return uint8(v) }, 2)
		reducesAs(pe, func(v int) uint16 { return uint16(v) }, 2)
		reducesAs(pe, func(v int) uint32 { return uint32(v) }, 2)
		reducesAs(pe, func(v int) uint64 { return uint64(v) }, 2)
		reducesAs(pe, func(v int) celsius { return celsius(v) }, -2)
		reducesAs(pe, func(v int) float64 { return float64(v) }, -2)
		reducesAs(pe, func(v int) shmem.Float16 { return shmem.NewFloat16(float32(v)) }, -2)
		reducesAs(pe, func(v int) shmem.BFloat16 { return shmem.NewBFloat16(float32(v)) }, -2)
	})
}

func TestShortCollectivesDoNotAllocate(t *testing.T) {
	const runs = 200
	RunJob(t, 2, Small(), func(pe *shmem.PE) {
		ctx, world, data := t.Context(), pe.World(), make([]float64, 1)
		calls := func() {
			Check(world.Do(ctx, shmem.AllReduce(shmem.Slice(data), shmem.Slice(data), shmem.Sum)))
			Check(world.Barrier(ctx))
		}
		if pe.Rank() == 0 {
			allocations := testing.AllocsPerRun(runs, calls)
			Expect(allocations == 0, "%v allocations a round", allocations)
			return
		}
		for range runs + 1 {
			calls()
		}
	})
}
