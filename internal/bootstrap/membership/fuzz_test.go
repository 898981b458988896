package membership

import (
	"bytes"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
)

// FuzzMesh gives one stream to a member as a connection's, and as a one-way message with and without its MAC.
func FuzzMesh(f *testing.F) {
	text := []byte("warprail")
	f.Add(slices.Concat(protocol.Frame(protocol.KindKnown, nil, []byte{0}), protocol.Frame(protocol.KindPing, []uint64{1}), protocol.Frame(protocol.KindPong, []uint64{1}),
		notice(2, causeLeft, text).Frame(), notice(3, causeSilent, text).Frame(), notice(1, causeDied, text).Frame()))
	f.Add(slices.Concat(protocol.Frame(protocol.KindQuery, []uint64{0, 1, 1}, text), protocol.Frame(protocol.KindQuery, []uint64{0, 2, 1}, text),
		protocol.Frame(protocol.KindResponse, []uint64{2, 1, 1}, text), protocol.Frame(protocol.KindFinAck, nil)))
	f.Add(slices.Concat(protocol.Frame(protocol.KindOneWay, []uint64{0, 3}, text, text), notice(2, causeLeft, text).Frame()))
	f.Fuzz(func(t *testing.T, stream []byte) {
		const size = 4
		fresh := func() (*Mesh, chan Departure) {
			departures := make(chan Departure, 2*size)
			return New(Config{
				Rank: 1, Size: size, Roster: NewRoster(make([]netip.AddrPort, size), make([]string, size)), Key: "key",
				PeerTimeout: time.Hour, Logger: slog.New(slog.DiscardHandler),
				OnDeparture: func(d Departure) { departures <- d }, OnQuery: bytes.Clone,
			}), departures
		}
		m, departures := fresh()
		in := bytes.NewReader(stream)
		if header, err := protocol.Read(in, protocol.SmallFrame); err == nil && header.Kind == protocol.KindOneWay {
			m.receiveOneWay(header, in)
			if len(departures) > 0 {
				t.Error("a one-way message passed without the key")
			}
		}
		header, _ := protocol.Decode(m.oneWayHeader(0, 1, uint64(len(stream)), m.digest(stream)))
		other, _ := fresh()
		other.receiveOneWay(header, bytes.NewReader(stream))

		m.locked(func() {
			p, c := m.addPeer(0), &conn{Link: protocol.NewLink(new(net.TCPConn), 0)} // never started, so it only queues
			p.conns = []*conn{c}
			m.queries.pending[1] = &query{completed: make([]bool, size), responses: make(chan Response, size)}
			for in := bytes.NewReader(stream); ; m.keepalive.tick() {
				msg, err := protocol.Read(in, protocol.BlobFrame)
				if err != nil {
					return
				}
				_ = m.handle(p, c, msg)
			}
		})
		heard := map[int]bool{1: true}
		for len(departures) > 0 {
			d := <-departures
			if heard[d.Rank] || d.Rank < 0 || d.Rank >= size {
				t.Fatalf("reported %+v", d)
			}
			heard[d.Rank] = true
		}
	})
}
