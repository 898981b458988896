package bootstrap

import (
	"bytes"
	"context"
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
		go func() { replies <- reply{near.rank, near.answer(question)} }()
	}
	if m.poll != nil {
		due = m.size
		m.poll(ctx, question, replies)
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
