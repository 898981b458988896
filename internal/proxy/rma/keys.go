package rma

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

// A PE keeps a key for every segment of every PE, so it keeps only what the key of that heap's reserve
// does not tell. A short key is little-endian words, less the zeros at their end: the token on each rail,
// and then how far each rail's base is from where the reserve's would put it, which is usually nowhere.

// MaxKey is the most bytes in a segment's key.
const MaxKey = 8 * keyWords

const keyWords = 2 * transport.MaxRails

// onRail returns a key's fields for one rail.
func onRail(k *transport.Key, rail int) (base, token *uint64) {
	if rail == 0 {
		return &k.Base, &k.Token
	}
	further := &k.Further.Rails[rail-1]
	return &further.Base, &further.Token
}

// likelyBase is the base of a segment at that distance from the reserve. A fabric numbers a region's bytes
// either from zero or by their addresses.
func likelyBase(reserve, distance uint64) uint64 {
	if reserve == 0 {
		return 0
	}
	return reserve + distance
}

// shorten returns the short form of the key of a segment at that distance from the reserve.
func shorten(key, reserve transport.Key, distance uint64) []byte {
	short := make([]byte, MaxKey)
	for rail := range transport.MaxRails {
		base, token := onRail(&key, rail)
		reserveBase, _ := onRail(&reserve, rail)
		binary.LittleEndian.PutUint64(short[8*rail:], *token)
		binary.LittleEndian.PutUint64(short[8*(transport.MaxRails+rail):], *base-likelyBase(*reserveBase, distance))
	}
	return bytes.TrimRight(short, "\x00")
}

// keyTable is every PE's short key for one segment, by rank, each padded to the longest.
type keyTable struct {
	bytes  []byte
	stride int
}

func newKeyTable(keys [][]byte, pes int) (t keyTable, err error) {
	for _, key := range keys {
		t.stride = max(t.stride, len(bytes.TrimRight(key, "\x00")))
	}
	if len(keys) != pes || t.stride > MaxKey {
		return keyTable{}, fmt.Errorf("%w: %d keys of up to %d bytes, for %d PEs", errs.ErrOutOfRange, len(keys), t.stride, pes)
	}
	t.bytes = make([]byte, pes*t.stride)
	for rank, key := range keys {
		copy(t.of(rank), key)
	}
	return t, nil
}

func (t *keyTable) of(rank int) []byte { return t.bytes[rank*t.stride:][:t.stride] }

// expand turns the key of a PE's reserve into that of its segment of length bytes, at that distance.
func (t *keyTable) expand(key *transport.Key, rank int, distance, length uint64) {
	var short [MaxKey]byte
	copy(short[:], t.of(rank))
	for rail := range transport.MaxRails {
		base, token := onRail(key, rail)
		*token = binary.LittleEndian.Uint64(short[8*rail:])
		*base = likelyBase(*base, distance) + binary.LittleEndian.Uint64(short[8*(transport.MaxRails+rail):])
	}
	key.Length = length
}
