package rma

import "github.com/warprail/warprail/internal/proxy/wire"

// Sync is what remains to be queued of a sync round's step, for a peer that is not mapped. No quiet waits for it.
type Sync struct {
	Box, Round uint64
	Data       [][]byte // goes ahead of Message. Queue changes these slices, but not their bytes.
	Message    []byte   // the sync message, or nil for data alone, which may then be empty
	// Last says that the process may exit after the round. Data of several messages or packets must then be acknowledged, since
	// a socket drops what it still holds if the peer sends anything after the exit.
	Last bool

	messages int    // so far
	bytes    int    // in those
	number   uint64 // in the host channel, of the last message; zero until all is queued
}

// Queue copies as much as there is room for, and reports whether that was anything. The sync message shares a
// message with the end of the data if it can.
func (s *Sync) Queue(p *Peer) (queued bool) {
	q := &p.queues[hostQueue]
	if s.Queued() || q.newMessageOf(p.layer.limits.SyncMessage, &counts{}) == nil {
		return false
	}
	if len(s.Data) > 0 || s.Message == nil {
		s.Data = q.packer.SyncData(s.Box, s.Round, s.Data)
	}
	if len(s.Data) == 0 && s.Message == nil {
		s.number = q.issued
	} else if len(s.Data) == 0 && q.packer.Room() >= wire.SyncRoundSize+len(s.Message) {
		q.packer.Sync(s.Box, s.Round, s.Message)
		s.number = q.issued
	}
	s.bytes += q.packer.Len()
	q.seal()
	s.messages++
	if s.Queued() && s.needsAck() {
		q.requestAck()
	}
	return true
}

// needsAck reports whether the process must not exit before the peer has acknowledged what has been queued.
func (s *Sync) needsAck() bool {
	const packet = 64<<10 - 512 // less headers, the most that Linux's TCP handles as one
	return s.Last && (s.messages > 1 || s.bytes > packet)
}

// Queued reports whether nothing remains.
func (s *Sync) Queued() bool { return s.number != 0 }

// Posted reports whether the fabric has taken all of it.
func (s *Sync) Posted(p *Peer) bool { return s.Queued() && p.queues[hostQueue].started >= s.number }

// Receipt is what a round must see before its process may exit.
type Receipt struct {
	Peer         *Peer
	acknowledged uint64 // that many messages of the host channel
}

// Receipt returns that of what has been queued for the peer.
func (s *Sync) Receipt(p *Peer) Receipt {
	if s.needsAck() {
		return Receipt{p, s.number}
	}
	return Receipt{Peer: p}
}

// Ready reports whether the fabric has finished with every sync round's messages for the peer, and any
// acknowledgement has come. It is true too once the peer is gone.
func (r Receipt) Ready() bool {
	p := r.Peer
	return p.posted.syncs == 0 && p.queues[hostQueue].retired >= r.acknowledged || p.Err() != nil
}
