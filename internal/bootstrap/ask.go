package bootstrap

import (
	"bytes"
	"context"
	"time"
)

// MaxAnswer is the size limit of a question and of an answer. Longer ones are cut.
const MaxAnswer = 16 << 10

// reply is one member's answer; nil if it has gone.
type reply struct {
	rank int
	text []byte
}

func cut(text []byte) []byte { return append([]byte{}, text[:min(len(text), MaxAnswer)]...) }

func (m *member) Serve(answer func(question []byte) []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.serve = answer
}

// answer is nil only after Leave.
func (m *member) answer(question []byte) []byte {
	m.mu.Lock()
	serve, left := m.serve, m.left
	m.mu.Unlock()
	switch {
	case left:
		return nil
	case serve == nil:
		return []byte{}
	}
	return cut(serve(bytes.Clone(question)))
}

func (m *member) Ask(ctx context.Context, question []byte) [][]byte {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	question = cut(question)
	answers, replies := make([][]byte, m.size), make(chan reply, m.size)
	due := 0
	for _, near := range m.near {
		due++
		text := make(chan []byte, 1)
		go func() { text <- near.answer(question) }()
		go func() {
			select {
			case answer := <-text:
				replies <- reply{near.rank, answer}
			case <-near.done:
				replies <- reply{near.rank, nil}
			case <-ctx.Done():
			}
		}()
	}
	if m.mesh != nil {
		due = m.size
		go m.mesh.ask(ctx, question, replies)
	}
	for ; due > 0; due-- {
		select {
		case r := <-replies:
			answers[r.rank] = r.text
		case <-m.done:
			return answers
		case <-ctx.Done():
			return answers
		}
	}
	return answers
}

// questions is the mesh's part in Ask. A question goes straight to a contact, and to anybody else
// through a hub, so that asking opens no connection.
type questions struct {
	asked     uint64
	polls     map[uint64]*poll
	answering map[[2]uint64]*wire // by asker and number: where the answer goes
}

// poll is an Ask in progress.
type poll struct {
	settled []bool // by rank
	replies chan<- reply
}

func (p *poll) settle(rank int, text []byte) {
	if !p.settled[rank] {
		p.settled[rank] = true
		p.replies <- reply{rank, text}
	}
}

// ask sends one reply for each other rank. It repeats the question, through another hub each time,
// until ctx ends. It runs without mu.
func (n *mesh) ask(ctx context.Context, question []byte, replies chan<- reply) {
	p := &poll{make([]bool, n.self.size), replies}
	p.settled[n.self.rank] = true
	var number uint64
	n.locked(func() {
		n.asked++
		number, n.polls[n.asked] = n.asked, p
	})
	defer n.locked(func() { delete(n.polls, number) })
	for try := 0; ctx.Err() == nil; try++ {
		n.locked(func() { n.put(p, number, question, try) })
		select {
		case <-time.After(n.scaled(100*time.Millisecond, 200*time.Microsecond) << min(try/hubs, 5)):
		case <-ctx.Done():
		}
	}
}

func (n *mesh) put(p *poll, number uint64, question []byte, try int) {
	var relays []*wire
	for _, rank := range n.line {
		if c := n.contacts[rank]; c.wire() != nil && len(relays) < hubs && n.responds(c) {
			relays = append(relays, c.wire())
		}
	}
	for rank, s := range n.standing {
		if s != present {
			p.settle(rank, nil)
		}
		w := n.contacts[rank].wire()
		if w == nil && len(relays) > 0 {
			w = relays[(try+n.self.rank)%len(relays)]
		}
		if w != nil && !p.settled[rank] {
			w.send(frame(kindQuestion, []uint64{uint64(n.self.rank), uint64(rank), number}, question))
		}
	}
}

// route acts on a question or an answer, or passes it on if it has come straight from its sender.
func (n *mesh) route(c *contact, w *wire, msg message) {
	from, to, number := msg.nums[0], msg.nums[1], msg.nums[2]
	switch {
	case int(to) != n.self.rank:
		if next := n.contacts[int(to)].wire(); next != nil && int(from) == c.rank {
			next.send(msg.frame())
		}
	case msg.kind == kindAnswer:
		if p := n.polls[number]; p != nil {
			p.settle(int(from), cut(msg.blobs[0]))
		}
	default:
		id := [2]uint64{from, number}
		if n.answering[id] == nil {
			go func() {
				text := n.self.answer(msg.blobs[0])
				n.locked(func() {
					if text != nil {
						n.answering[id].send(frame(kindAnswer, []uint64{to, from, number}, text))
					}
					delete(n.answering, id)
				})
			}()
		}
		n.answering[id] = w
	}
}
