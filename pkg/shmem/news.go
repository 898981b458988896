package shmem

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/warprail/warprail/internal/proxy"
)

// This file is what PEs tell each other outside the fabric.

// verdictTime bounds how long a failed allocation asks whether it succeeded elsewhere.
const verdictTime = 500 * time.Millisecond

// maxAccusations bounds how many PEs one accuses. If it is the one that is cut off, it loses them all.
const maxAccusations = 8

// question is asked of every PE. One that a build does not know gets no answer.
type question struct {
	Kind   string
	From   int    `json:",omitzero"`
	About  int    `json:",omitzero"` // a PE that is lost
	Slot   int    `json:",omitzero"`
	Serial uint64 `json:",omitzero"`
	Call   uint64 `json:",omitzero"`

	Address uint64 `json:",omitzero"` // of a lock
	Ticket  uint32 `json:",omitzero"`
}

const (
	askReport     = "report"     // answer with a stall report
	askLog        = "log"        // log one
	askVerdict    = "verdict"    // answer with the outcome of Call, if it was completed
	askDesertion  = "desertion"  // the team in Slot with Serial is broken after Call, for want of About
	askAccusation = "accusation" // the fabric does not reach About
	askInherit    = "inherit"    // the home of the lock at Address is to see Ticket through
	askProgress   = "progress"   // answer with how long ago a transfer with the asker last advanced, if one has
)

// watch passes on the news of other PEs. One that closes says which collective calls were its last.
func (pe *PE) watch() {
	for d := range pe.group.Departures() {
		if d.Err != nil {
			pe.engine.Lose(d.Rank, d.Err, d.Silent)
			continue
		}
		calls := make([]uint64, len(d.Note)/8)
		copy(bytesOf(calls), d.Note)
		pe.engine.Left(d.Rank)
		pe.engine.Excuse(d.Rank, calls)
	}
}

func (pe *PE) ask(ctx context.Context, limit time.Duration, q question) [][]byte {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	q.From = pe.rank
	text, _ := json.Marshal(q) // plain data
	return pe.group.Ask(ctx, text)
}

func (pe *PE) answer(text []byte) []byte {
	var q question
	if json.Unmarshal(text, &q) != nil || pe.checkRank(q.From) != nil || pe.checkRank(q.About) != nil {
		return nil
	}
	switch q.Kind {
	case askReport:
		report := pe.engine.Report()
		return []byte(report[:min(len(report), maxReport)])
	case askLog:
		if pe.stalls.begin() {
			pe.stalls.write("another PE has waited long, or was signalled", pe.engine.Report())
		}
	case askVerdict:
		if o, completed := pe.engine.Verdict(q.Call, q.About); completed {
			text, _ = json.Marshal(o) // plain data
			return text
		}
	case askDesertion:
		pe.engine.Deserted(q.About, q.Slot, q.Serial, q.Call) // errors name the first
		pe.engine.Deserted(q.From, q.Slot, q.Serial, q.Call)
	case askAccusation:
		pe.engine.Accused(q.About, q.From)
	case askInherit:
		pe.inheritTicket(q.Address, q.Ticket)
	case askProgress:
		if ago, seen := pe.engine.LastProgress(q.From); seen {
			text, _ = json.Marshal(ago) // a number
			return text
		}
	}
	return nil
}

// accuse has the other PEs try the fabric to a PE that this one has lost, so that all find the same.
func (pe *PE) accuse(rank int) {
	if pe.accusations.Add(1) <= maxAccusations {
		go pe.ask(context.Background(), answerTime, question{Kind: askAccusation, About: rank})
	}
}

// inquire finds out, within limit, which of the peers that are silent on the fabric are only busy.
func (pe *PE) inquire(limit time.Duration) {
	go func() {
		for rank, text := range pe.ask(context.Background(), limit, question{Kind: askProgress}) {
			var ago time.Duration
			if json.Unmarshal(text, &ago) == nil {
				pe.engine.Progressed(rank, ago)
			}
		}
	}()
}

// desert says whom to blame, since it can overtake the news of a member that has closed.
func (pe *PE) desert(slot int, serial, last uint64) {
	go func() {
		pe.ask(context.Background(), answerTime, question{Kind: askDesertion, About: pe.absentee(slot), Slot: slot, Serial: serial, Call: last})
	}()
}

// absentee returns a member of that slot's team that is gone, or else this PE.
func (pe *PE) absentee(slot int) int {
	pe.teams.mu.Lock()
	members := pe.teams.members[slot]
	pe.teams.mu.Unlock()
	peers, _ := pe.engine.Stats()
	for _, p := range peers {
		if p.Gone != nil && slices.Contains(members, p.Rank) {
			return p.Rank
		}
	}
	return pe.rank
}

// settle turns a call that a loss has interrupted into a success, if any survivor has completed it.
func (pe *PE) settle(ctx context.Context, o proxy.Outcome, err error) (proxy.Outcome, error) {
	culprit, ok := errors.AsType[*PeerError](err)
	if !ok || !o.Met || !errors.Is(err, ErrPeerLost) {
		return o, err
	}
	for _, text := range pe.ask(context.WithoutCancel(ctx), verdictTime, question{Kind: askVerdict, About: culprit.Rank, Call: o.Call}) {
		var theirs proxy.Outcome
		if json.Unmarshal(text, &theirs) == nil && theirs.Call == o.Call {
			pe.engine.Adopt(theirs)
			return theirs, nil
		}
	}
	return o, err
}
