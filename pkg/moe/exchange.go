package moe

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"
	"unsafe"

	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// Exchange is one PE's part in a layer's traffic. It has one round under way at a time, so make one for
// each micro-batch that overlaps another. Its methods are for one goroutine at a time. As a launch
// argument it is a warprail::moe::Exchange.
//
// The arrays hold what the latest dispatch has delivered, in rows: by local expert, then by source PE,
// then by token. They last until Close, and only Outputs may be written.
type Exchange struct {
	// Tokens has Hidden values a row, of one byte with FP8, and otherwise of two.
	Tokens *shmem.Array[byte]
	// Scales has Hidden/128 factors a row with FP8, and is otherwise empty.
	Scales *shmem.Array[float32]
	// Sources has each row's PE times MaxTokens, plus the token's index there.
	Sources *shmem.Array[int32]
	// Counts has each local expert's number of rows. Offsets has its first row, and ends in the total.
	Counts, Offsets *shmem.Array[int32]
	// Outputs takes the experts' results, row for row. Other PEs read it from the combine on, until
	// this PE's next dispatch has ended.
	Outputs *shmem.Array[shmem.BFloat16]

	pe        *shmem.PE
	dev       *gpu.Device
	cfg       Config
	program   program
	handle    handle
	errorWord *shmem.Array[uint64] // where kernels report a bad call
	frees     []func(context.Context) error
	ended     error // why no more rounds can run
}

// New makes an exchange in the device heap, where it takes the room that Config.HeapSize gives. It is
// collective over the world. It loads kernels, so none of the PE's may be waiting meanwhile. If it fails
// on one PE, it fails on all.
func New(ctx context.Context, pe *shmem.PE, cfg Config) (*Exchange, error) {
	x := &Exchange{pe: pe, cfg: cfg}
	if err := x.open(ctx); err != nil {
		return nil, fmt.Errorf("make an expert exchange: %w", errors.Join(err, x.Close(ctx)))
	}
	return x, nil
}

// peerInfo is what each PE tells the others when an exchange is made.
type peerInfo struct {
	Config            Config
	GPU               uint64 // a hash that tells the GPUs of the job apart
	SMs               int    // the GPU's
	Failed, Networked bool
}

func (x *Exchange) prepare() (mine peerInfo, err error) {
	mine.Config = x.cfg
	if err := x.cfg.check(x.pe.Size()); err != nil {
		return mine, err
	}
	x.dev, err = x.pe.GPU()
	if err != nil {
		return mine, err
	}
	name := fnv.New64a()
	_, _ = fmt.Fprint(name, x.pe.Node().Translate(0, x.pe.World()), " ", x.dev.Info().PCI) // a write to a hash cannot fail
	mine.GPU, mine.SMs = name.Sum64(), min(x.dev.Info().SMs, maxBlocks)
	mine.Networked, err = isNetworked(x.pe)
	if err != nil {
		return mine, err
	}
	x.program, err = load(x.dev)
	return mine, err
}

// blocksOf is the size of a PE's grid. The blocks of PEs that share a GPU wait for each other, and so must
// all fit. PEs that leave Config.SMs at zero share what the others have not asked for.
func blocksOf(peers []peerInfo, rank int) (int, error) {
	mine := peers[rank]
	asked, sharers := 0, 0
	for _, p := range peers {
		if p.GPU == mine.GPU && p.Config.SMs == 0 {
			sharers++
		} else if p.GPU == mine.GPU {
			asked += min(p.Config.SMs, p.SMs)
		}
	}
	if asked+sharers > mine.SMs {
		return 0, fmt.Errorf("%w: the PEs on PE %d's GPU need %d of its %d multiprocessors; lower SMs", shmem.ErrOutOfRange, rank, asked+sharers, mine.SMs)
	}
	return cmp.Or(min(mine.Config.SMs, mine.SMs), (mine.SMs-asked)/max(sharers, 1)), nil
}

func (x *Exchange) open(ctx context.Context) error {
	mine, failure := x.prepare()
	mine.Failed = failure != nil
	peers := make([]peerInfo, x.pe.Size())
	if err := cmp.Or(x.pe.World().Do(ctx, shmem.AllGather(shmem.Slice(peers), shmem.Slice([]peerInfo{mine}))), failure); err != nil {
		return err
	}
	for rank, theirs := range peers {
		theirs.Config.SMs = x.cfg.SMs // the one field that may differ
		if theirs.Config != x.cfg {
			return &shmem.PeerError{Rank: rank, Err: fmt.Errorf("%w: it has %+v, and PE %d has %+v", shmem.ErrMismatch, peers[rank].Config, x.pe.Rank(), x.cfg)}
		}
		if theirs.Failed {
			return &shmem.PeerError{Rank: rank, Err: fmt.Errorf("%w: it could not prepare its part", shmem.ErrMismatch)}
		}
	}
	blocks := make([]int, len(peers))
	for rank := range peers {
		blocks[rank], failure = blocksOf(peers, rank)
		if failure != nil {
			return failure
		}
	}
	l := newLayout(x.cfg, len(peers), slices.ContainsFunc(peers, func(p peerInfo) bool { return p.Networked }))
	x.handle = l.handle(blocks[x.pe.Rank()])
	return x.allocate(ctx, l)
}

// allocation makes an exchange's arrays until one fails.
type allocation struct {
	*Exchange
	ctx context.Context
	err error
}

func array[T any](a *allocation, n int, memory shmem.Memory, address *uint64) (made *shmem.Array[T]) {
	if a.err == nil {
		made, a.err = shmem.Alloc[T](a.ctx, a.pe, n, memory)
	}
	if a.err == nil {
		a.frees = append(a.frees, made.Free)
		*address, a.err = a.addressOf(made)
	}
	return made
}

func (x *Exchange) addressOf(memory gpu.Arg) (uint64, error) {
	pointer, err := memory.KernelArg(x.dev)
	if err != nil {
		return 0, err
	}
	return binary.NativeEndian.Uint64(pointer), nil
}

func (x *Exchange) allocate(ctx context.Context, l layout) error {
	a, h := &allocation{Exchange: x, ctx: ctx}, &x.handle
	x.Tokens = array[byte](a, l.rows*l.valueBytes, shmem.Device, &h.tokens)
	x.Scales = array[float32](a, l.rows*l.scales, shmem.Device, &h.scales)
	x.Sources = array[int32](a, l.rows, shmem.Device, &h.sources)
	x.Counts = array[int32](a, l.localExperts, shmem.Device, &h.counts)
	x.Offsets = array[int32](a, l.localExperts+1, shmem.Device, &h.offsets)
	x.Outputs = array[shmem.BFloat16](a, l.rows*x.cfg.Hidden, shmem.Device, &h.outputs)
	var errorWord, base uint64
	x.errorWord = array[uint64](a, 1, shmem.Host, &errorWord)
	array[byte](a, l.workspaceBytes(), shmem.Device, &base)
	h.work, _ = l.workspaceAt(base)
	h.work.error = errorWord
	return a.err
}

// Blocks is the size of the grid that makes the PE's calls.
func (x *Exchange) Blocks() int { return int(x.handle.blocks) }

// KernelArg implements gpu.Arg.
func (x *Exchange) KernelArg(d *gpu.Device) ([]byte, error) {
	if x.ended != nil {
		return nil, x.ended
	}
	ctx, err := x.pe.Context().KernelArg(d)
	return slices.Concat(ctx, unsafe.Slice((*byte)(unsafe.Pointer(&x.handle)), unsafe.Sizeof(x.handle))), err
}

// Close frees the exchange, whose kernels must have ended on this PE. It is collective on the terms of
// an array's Free, and so works among the survivors of a loss. After an error it can be repeated.
func (x *Exchange) Close(ctx context.Context) error {
	x.ended = fmt.Errorf("the expert exchange: %w", shmem.ErrClosed)
	for ; len(x.frees) > 0; x.frees = x.frees[:len(x.frees)-1] {
		if err := x.frees[len(x.frees)-1](ctx); err != nil {
			return err
		}
	}
	loaded := x.program
	x.program = program{}
	if loaded.close == nil {
		return nil
	}
	return loaded.close()
}
