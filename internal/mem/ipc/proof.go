package ipc

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/device"
)

// This file proves the mapping of a device heap on another GPU. The driver can report peer access that
// does not work: behind an IOMMU or ACS, loads give wrong data and stores vanish, with no error.

// A device heap's reserve is followed by these words, which no operation can name.
const (
	markAt     = 0  // what the owner has stored for its peers to load
	trialAt    = 8  // what the owner stores in a peer's heap
	seenAt     = 16 // the two words that it has loaded from there
	visitorsAt = 32 // a word for each rank to store to
	proofSize  = visitorsAt + 8*config.MaxPEs
)

// proofWords is the address of those words of a PE.
func (s *Self) proofWords(p *Peer) uint64 { return p.Device + s.device.Size }

// storeRandom stores a new word, which is neither 0 nor all ones, at an offset of this PE's proof words.
func (s *Self) storeRandom(ctx context.Context, at uint64) (word uint64, err error) {
	word = rand.Uint64()&^2 | 1
	return word, s.memory.CopyIn(ctx, s.proofWords(&s.Peer)+at, binary.NativeEndian.AppendUint64(nil, word))
}

// Mark stores a random word in the device heap, and returns it for peers to pass to Prove.
func (s *Self) Mark(ctx context.Context) (uint64, error) { return s.storeRandom(ctx, markAt) }

// Prove checks that this PE's GPU loads the mark from a peer's device heap, and that a word which it stores
// there stays. rank is this PE's.
func (s *Self) Prove(ctx context.Context, p *Peer, mark uint64, rank int) error {
	trial, err := s.storeRandom(ctx, trialAt)
	if err != nil {
		return err
	}
	mine, theirs := s.proofWords(&s.Peer), s.proofWords(p)
	visitor := theirs + visitorsAt + 8*uint64(rank)
	// Two batches, so that the load cannot be answered from a store that is still on its way.
	err = s.memory.Batch(ctx, func(q *device.Queue) { q.Copy(visitor, mine+trialAt, 8) })
	if err == nil {
		err = s.memory.Batch(ctx, func(q *device.Queue) {
			q.Copy(mine+seenAt, theirs+markAt, 8)
			q.Copy(mine+seenAt+8, visitor, 8)
		})
	}
	var seen [16]byte
	if err == nil {
		err = s.memory.CopyOut(ctx, seen[:], mine+seenAt)
	}
	const remedy = "peer access does not work: turn off the IOMMU or set iommu=pt, and turn off ACS on the PCIe switches"
	switch {
	case err != nil:
		return fmt.Errorf("try its heap on the other GPU: %w", err)
	case binary.NativeEndian.Uint64(seen[:]) != mark:
		return fmt.Errorf("a load from its GPU gave wrong data, so %s", remedy)
	case binary.NativeEndian.Uint64(seen[8:]) != trial:
		return fmt.Errorf("a store to its GPU was lost, so %s", remedy)
	}
	return nil
}
