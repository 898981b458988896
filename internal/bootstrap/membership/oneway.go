package membership

import (
	"bytes"
	"context"
	"crypto/hmac"
	"io"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
)

// A one-way message is a header and a series of notices, alone on a connection. It needs no handshake,
// so it can be sent to a paused process, and waits in that process's socket. The functions here run
// without mu.

// oneWayTimeout is how long a leaving member tries to send its one-way messages.
const oneWayTimeout = 200 * time.Millisecond

// sendOneWay sends every notice, this member's FIN among them, to the live peers that have not answered a dial.
func (m *Mesh) sendOneWay() {
	var ranks []int
	var notices []byte
	m.locked(func() {
		notices = bytes.Join(m.view.notices, nil)
		for rank, p := range m.peers {
			if m.view.state[rank] == rankAlive && p.syncedConn() == nil {
				ranks = append(ranks, rank)
			}
		}
	})
	ctx, cancel := m.withRunningTimeout(oneWayTimeout)
	defer cancel()
	digest := m.digest(notices)
	var senders sync.WaitGroup
	for _, rank := range ranks {
		senders.Go(func() {
			socket, err := m.connector.dialTCP(ctx, rank, m.Roster.Addresses[rank])
			if err != nil {
				return
			}
			defer context.AfterFunc(ctx, func() { _ = socket.Close() })()
			_, _ = socket.Write(append(m.oneWayHeader(m.Rank, rank, uint64(len(notices)), digest), notices...))
			_ = socket.Close()
		})
	}
	senders.Wait()
}

func (c *Config) digest(notices []byte) []byte { return protocol.MAC(c.Key, "notices", notices) }

// oneWayHeader returns the frame that precedes the notices. It has a MAC of its own, so that a stranger
// cannot make the receiver read a long body.
func (c *Config) oneWayHeader(from, to int, length uint64, digest []byte) []byte {
	nums := []uint64{uint64(from), length}
	mac := protocol.MAC(c.TokenOf(to), "one-way", protocol.Frame(protocol.KindOneWay, nums, digest))
	return protocol.Frame(protocol.KindOneWay, nums, digest, mac)
}

// isAuthenticHeader reports whether a member of this job has made the header for this member.
func (c *Config) isAuthenticHeader(header protocol.Message) bool {
	from, length, digest := header.Nums[0], header.Nums[1], header.Blobs[0]
	return from < uint64(c.Size) && hmac.Equal(header.Frame(), c.oneWayHeader(int(from), c.Rank, length, digest))
}

// receiveOneWay reads the notices that follow a header. It applies only the FINs: the sender may have
// been cut off, and have wrongly taken others for lost.
func (m *Mesh) receiveOneWay(header protocol.Message, r io.Reader) {
	if !m.isAuthenticHeader(header) {
		return
	}
	from, length, digest := header.Nums[0], header.Nums[1], header.Blobs[0]
	var notices bytes.Buffer
	if _, err := io.CopyN(&notices, r, int64(length)); err != nil || !hmac.Equal(digest, m.digest(notices.Bytes())) {
		return
	}
	m.locked(func() {
		for m.view.state[from] != rankLost {
			msg, err := protocol.Read(&notices, protocol.BlobFrame)
			if err != nil {
				return
			}
			isFIN := msg.Kind == protocol.KindNotice && msg.Nums[1] == causeLeft
			if isFIN && msg.Nums[0] < uint64(m.Size) && int(msg.Nums[0]) != m.Rank {
				m.applyNotice(msg, true)
			}
		}
	})
}
