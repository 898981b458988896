package membership

import (
	"context"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
)

// MaxPayload is the size limit of a request and of a response.
const MaxPayload = 16 << 10

// Response is one member's response to a query.
type Response struct {
	Rank    int
	Payload []byte // nil if the member has departed
}

// queries sends, relays and serves queries. A request goes straight to a connected peer, and to any
// other member through a hub, so that a query opens no connection.
type queries struct {
	mesh    *Mesh
	lastID  uint64
	pending map[uint64]*query  // this member's own, by ID
	serving map[queryKey]*conn // others' that OnQuery is working on: where the response goes
}

type queryKey struct{ from, id uint64 }

// query is a call of Query in progress.
type query struct {
	id        uint64
	request   []byte
	completed []bool // by rank
	responses chan<- Response
}

// complete delivers a rank's response, unless it has had one.
func (q *query) complete(rank int, payload []byte) {
	if !q.completed[rank] {
		q.completed[rank] = true
		q.responses <- Response{rank, payload}
	}
}

// Query sends a request of at most MaxPayload bytes to every other member, and delivers at most one
// response for each. The channel must have room for them all. Query returns only when ctx ends. Until
// then it repeats the request to those that have not responded, through another hub each time.
func (m *Mesh) Query(ctx context.Context, request []byte, responses chan<- Response) {
	q := &query{request: request, completed: make([]bool, m.Size), responses: responses}
	q.completed[m.Rank] = true
	m.locked(func() {
		m.queries.lastID++
		q.id = m.queries.lastID
		m.queries.pending[q.id] = q
	})
	defer m.locked(func() { delete(m.queries.pending, q.id) })
	for try := 0; ctx.Err() == nil; try++ {
		m.locked(func() { m.queries.send(q, try) })
		select {
		case <-time.After(m.scaled(100*time.Millisecond, 200*time.Microsecond) << min(try/hubs, 5)):
		case <-ctx.Done():
		}
	}
}

// send sends q's request to the ranks that have not responded. try chooses the hub that relays it.
func (qs *queries) send(q *query, try int) {
	m := qs.mesh
	var relays []*conn
	for _, rank := range m.Roster.order {
		if p := m.peers[rank]; p.syncedConn() != nil && len(relays) < hubs && m.keepalive.responsive(p) {
			relays = append(relays, p.syncedConn())
		}
	}
	for rank, state := range m.view.state {
		if state != rankAlive {
			q.complete(rank, nil)
		}
		c := m.peers[rank].syncedConn()
		if c == nil && len(relays) > 0 {
			c = relays[(try+m.Rank)%len(relays)]
		}
		if c != nil && !q.completed[rank] {
			c.Send(protocol.Frame(protocol.KindQuery, []uint64{uint64(m.Rank), uint64(rank), q.id}, q.request))
		}
	}
}

// rankDeparted stops the pending queries from waiting for a rank.
func (qs *queries) rankDeparted(rank int) {
	for _, q := range qs.pending {
		q.complete(rank, nil)
	}
}

// handle acts on a request or a response that p has sent on c. One for another member is relayed, but
// only if it comes straight from its sender, so that nothing loops.
func (qs *queries) handle(p *peer, c *conn, msg protocol.Message) {
	from, to, id := msg.Nums[0], msg.Nums[1], msg.Nums[2]
	switch {
	case int(to) != qs.mesh.Rank:
		if next := qs.mesh.peers[int(to)].syncedConn(); next != nil && int(from) == p.rank {
			next.Send(msg.Frame())
		}
	case msg.Kind == protocol.KindResponse:
		if q := qs.pending[id]; q != nil {
			q.complete(int(from), append([]byte{}, msg.Blobs[0]...))
		}
	default:
		key := queryKey{from, id}
		if qs.serving[key] == nil {
			go qs.serve(key, msg.Blobs[0])
		}
		qs.serving[key] = c // a repeated request may have come by a better way
	}
}

// serve calls OnQuery, and sends its response. It runs without mu.
func (qs *queries) serve(key queryKey, request []byte) {
	m := qs.mesh
	payload := m.OnQuery(request)
	m.locked(func() {
		if payload != nil {
			qs.serving[key].Send(protocol.Frame(protocol.KindResponse, []uint64{uint64(m.Rank), key.from, key.id}, payload))
		}
		delete(qs.serving, key)
	})
}
