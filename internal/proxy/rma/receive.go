package rma

import (
	"github.com/warprail/warprail/internal/config/logs"
	"github.com/warprail/warprail/internal/proxy/channel"
	"github.com/warprail/warprail/internal/proxy/wire"
)

// receive handles a message, whose buffer is free again when it returns.
func (k *link) receive(message []byte) {
	l := k.layer
	h, records, err := wire.Parse(message)
	if err != nil || h.Cookie != k.cookie || int(h.Source) >= l.cfg.Size {
		k.dropStray()
		return
	}
	p := l.Peer(int(h.Source))
	if p.Err() != nil {
		if p.Failed() { // one that has closed only has its last acknowledgements under way
			k.dropped++
		}
		return
	}
	p.schedule()
	p.Counters.Received++
	p.conn.Heard(&h, len(records))
	err = p.acknowledged(&h)
	if err == nil && len(records) > 0 {
		err = p.target.receive(&h, records)
	}
	switch {
	case err != nil:
		p.On(channel.Fail, Lost(err))
	case h.Flags&wire.Reset != 0:
		p.On(channel.Fail, ErrReset)
	case h.Flags&wire.FIN != 0:
		p.On(channel.Close, ErrPeerClosed)
		p.conn.QueueFIN(l.cfg.Clock.Now() + finTime)
	}
}

// dropStray counts a message that no member of the job has sent, and logs the first.
func (k *link) dropStray() {
	k.dropped++
	if !k.warned {
		k.warned = true
		logs.For(k.layer.cfg.Logger, logs.Transport).Warn("dropping fabric messages from outside the job; a process of an earlier job may still be running")
	}
}

// acknowledged retires the messages that a header says have been applied.
func (p *Peer) acknowledged(h *wire.Header) error {
	for c, position := range h.Acks {
		messages, err := p.conn.Send[c].Acknowledge(position)
		if err != nil {
			return err
		}
		for range messages {
			for id := writeQueue; id < readQueue; id++ {
				p.queues[id].landed = max(p.queues[id].landed, p.queues[c].head.after[id])
			}
			p.queues[c].retire()
		}
	}
	return nil
}
