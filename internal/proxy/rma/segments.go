package rma

import (
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
)

// segment is a run of a heap that is backed, pinned and registered as one. Every PE has the same segments.
type segment struct {
	start, end uint64
	nic        transport.Region // nil if the NIC does not reach it
	keys       keyTable         // empty for a reserve, whose keys come with each EndpointInfo
	connected  bool
}

// Segments is the segments of both heaps. Neither the NIC nor the driver can take a range that spans two,
// so a fragment ends where a segment does, at the origin and at the target.
type Segments struct {
	layer   *Layer
	user    [heapCount][]segment // adjacent, from offset 0 on
	reserve [heapCount]segment
}

func (s *Segments) init(l *Layer) {
	s.layer = l
	for heap, region := range heapRegions {
		s.reserve[heap] = segment{start: l.cfg.Heaps.Layout[heap].Reserve, end: l.cfg.Heaps.size(heapID(heap)), nic: l.link.regions[region]}
	}
}

// at returns the segment of a checked address.
func (s *Segments) at(address uint64) *segment {
	heap, offset := heapOf(address), OffsetOf(address)
	user := s.user[heap]
	if i := sort.Search(len(user), func(i int) bool { return user[i].end > offset }); i < len(user) {
		return &user[i]
	}
	return &s.reserve[heap]
}

// room is the number of bytes from an address to the end of its segment.
func (s *Segments) room(address uint64) uint64 { return s.at(address).end - OffsetOf(address) }

// span is the most that one fragment can move between local memory and an address of a peer.
func (s *Segments) span(local Ref, remote uint64) uint64 {
	room := uint64(math.MaxUint64)
	if address, inHeap := local.heapAddress(); inHeap {
		room = s.room(address)
	}
	return min(room, s.room(remote))
}

// together reports whether length bytes at an address lie in the segment of another address.
func (s *Segments) together(other, address, length uint64) bool {
	in, offset := s.at(other), OffsetOf(address)
	return offset >= in.start && offset+length <= in.end
}

// registered is where the NIC finds a byte of local memory.
func (s *Segments) registered(at Ref) (region transport.Region, offset uint64) {
	address, inHeap := at.heapAddress()
	if !inHeap {
		return s.layer.Regions.all[at.Region].NIC, at.Offset
	}
	in := s.at(address)
	return in.nic, at.Offset - in.start
}

// remote sets key to that of a PE's segment at an address, and returns the address's offset in the segment.
func (s *Segments) remote(rank int, address uint64, key *transport.Key) (offset uint64) {
	heap, in := heapOf(address), s.at(address)
	*key = s.layer.link.remotes[rank].keys[heapRegions[heap]]
	if reserve := &s.reserve[heap]; in != reserve {
		in.keys.expand(key, rank, in.start-reserve.start, in.end-in.start)
	}
	return OffsetOf(address) - in.start
}

// last returns the segment of a heap's user part that was added last, or nil.
func (s *Segments) last(heap int) *segment {
	if n := len(s.user[heap]); n > 0 {
		return &s.user[heap][n-1]
	}
	return nil
}

// CheckNext says why size bytes at an offset cannot be a heap's next segment, or returns nil. Here and
// below, the heap is an index of Heaps.Layout.
func (s *Segments) CheckNext(heap int, offset, size uint64) error {
	var end uint64
	if last := s.last(heap); last != nil {
		if !last.connected {
			return fmt.Errorf("the segment at offset %d is neither connected nor dropped", last.start)
		}
		end = last.end
	}
	if room := s.reserve[heap].start - end; offset != end || size == 0 || size > room {
		return fmt.Errorf("%w: a segment of %d bytes at offset %d, where %d are free from %d on", errs.ErrOutOfRange, size, offset, room, end)
	}
	return nil
}

// Add takes a segment that has passed CheckNext, with its region unless the NIC does not reach it. It
// returns what the other PEs need for Connect.
func (s *Segments) Add(heap int, offset, size uint64, nic transport.Region) (key []byte) {
	s.user[heap] = append(s.user[heap], segment{start: offset, end: offset + size, nic: nic})
	if nic == nil {
		return nil
	}
	reserve := &s.reserve[heap]
	return shorten(nic.Key(), reserve.nic.Key(), offset-reserve.start)
}

// Connect takes every PE's key for the segment last added, by rank, and raises the heap's extent over it.
func (s *Segments) Connect(heap int, keys [][]byte) (err error) {
	last := s.last(heap)
	if last == nil || last.connected {
		return fmt.Errorf("%w: no segment has been added", errs.ErrOutOfRange)
	}
	if !s.layer.AllMapped() {
		last.keys, err = newKeyTable(keys, s.layer.Size())
		if err != nil {
			return err
		}
	}
	last.connected = true
	s.setExtent(heap, last.end)
	return nil
}

// Drop forgets the segment last added, ends its registration, and returns its offset.
func (s *Segments) Drop(heap int) (offset uint64, err error) {
	last := s.last(heap)
	if last == nil {
		return 0, fmt.Errorf("%w: no segment has been added", errs.ErrOutOfRange)
	}
	offset, nic := last.start, last.nic
	s.user[heap] = slices.Delete(s.user[heap], len(s.user[heap])-1, len(s.user[heap]))
	s.setExtent(heap, offset)
	if nic != nil {
		err = nic.Close()
	}
	return offset, err
}

// setExtent stops at the heap's limit, which need not be the end of a segment.
func (s *Segments) setExtent(heap int, end uint64) {
	heaps := &s.layer.cfg.Heaps
	heaps.extents[heap].Store(min(end, heaps.Layout[heap].Limit))
}
