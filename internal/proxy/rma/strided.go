package rma

import "encoding/binary"

// Elements is a checked run of N values of 4 or 8 bytes. They lie DataStride apart in Data, and go Stride apart
// from the heap address To on.
type Elements struct {
	To, Size, N        uint64
	Stride, DataStride uint64
	Data               []byte
}

// AdmitElements is the quick way for the first of them, as far as they fit in the open message. It returns their
// number, which may be zero, and leaves the counters alone.
func (p *Peer) AdmitElements(e *Elements) uint64 {
	q := p.channelTo(e.To)
	if q.fences != p.layer.fences || q.packer.Room() < 16 {
		return 0
	}
	var batch [128][2]uint64
	pairs := batch[:min(e.N, uint64(len(batch)))]
	for i := range pairs {
		element := e.Data[uint64(i)*e.DataStride:]
		pairs[i][0] = e.To + uint64(i)*e.Stride
		if e.Size == 8 {
			pairs[i][1] = binary.LittleEndian.Uint64(element)
		} else {
			pairs[i][1] = uint64(binary.LittleEndian.Uint32(element))
		}
	}
	return uint64(packValues(&q.packer, e.To, pairs, e.Size, OffsetOf(pairs[len(pairs)-1][0])))
}
