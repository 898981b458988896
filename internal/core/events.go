package core

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"time"

	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/teamsync"
)

const (
	// responseTime is how long the other PEs get to respond to an event.
	responseTime = 2 * time.Second
	// agreementTime bounds how long an interrupted allocation asks whether it succeeded elsewhere.
	agreementTime = 500 * time.Millisecond
	// maxSuspicions bounds how many PEs one reports as unreachable. If it is the one that is cut off, it loses them all.
	maxSuspicions = 8
)

// events is what a PE tells the others, and hears from them, over the bootstrap connections. These still
// work when the fabric does not.
type events struct {
	pe         *PE
	suspicions atomic.Int32 // sent so far
}

// event is sent to every PE. One that a PE does not know gets no response.
type event struct {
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
	eventReport    = "report"    // respond with a stall report
	eventLog       = "log"       // log one
	eventAgreement = "agreement" // respond with the outcome of the world's Call, if it was completed
	eventRevoke    = "revoke"    // the team in Slot with Serial is broken after Call, for want of About
	eventSuspect   = "suspect"   // the fabric does not reach About
	eventTicket    = "ticket"    // the home of the lock at Address is to see Ticket through
	eventProgress  = "progress"  // respond with how long ago a transfer with the sender last advanced, if one has
)

// watchExits tells the proxy of each PE that closes or dies, until this one has left the job.
func (e *events) watchExits() {
	engine := e.pe.engine
	for d := range e.pe.group.Departures() {
		if d.Err != nil {
			engine.Peers.Lose(d.Rank, d.Err, d.Silent)
			continue
		}
		engine.Peers.Left(d.Rank)
		e.markFinalized(d.Rank, d.Note)
	}
}

// exitNote says which collective calls were this PE's last, for the others' markFinalized.
func (e *events) exitNote() []byte { return memref.BytesOf(e.pe.syncs.LastRounds()) }

// markFinalized notes that a PE makes no collective call after those in its exit note.
func (e *events) markFinalized(rank int, exitNote []byte) {
	calls := make([]uint64, len(exitNote)/8)
	copy(memref.BytesOf(calls), exitNote)
	e.pe.syncs.Finalized(rank, calls)
}

// query sends an event, and returns by rank the responses that come within limit.
func (e *events) query(ctx context.Context, limit time.Duration, ev event) [][]byte {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	ev.From = e.pe.Rank()
	text, _ := json.Marshal(ev) // plain data
	return e.pe.group.Query(ctx, text)
}

// send is query for an event whose responses are empty.
func (e *events) send(ev event) { e.query(context.Background(), responseTime, ev) }

// handle acts on an event, and returns the response.
func (e *events) handle(text []byte) []byte {
	pe, engine := e.pe, e.pe.engine
	var ev event
	if json.Unmarshal(text, &ev) != nil || pe.heaps.CheckRank(ev.From) != nil || pe.heaps.CheckRank(ev.About) != nil {
		return nil
	}
	var response []byte
	switch ev.Kind {
	case eventReport:
		response = pe.reporter.ownReport()
	case eventLog:
		pe.reporter.logUnlessRecent("another PE has waited long, or was signalled")
	case eventAgreement:
		if o, completed := pe.syncs.Completed(ev.Call, ev.About); completed {
			response, _ = json.Marshal(o) // plain data
		}
	case eventRevoke:
		pe.syncs.Revoked(ev.About, ev.Slot, ev.Serial, ev.Call) // errors name the first
		pe.syncs.Revoked(ev.From, ev.Slot, ev.Serial, ev.Call)
	case eventSuspect:
		engine.Peers.Suspected(ev.About, ev.From)
	case eventTicket:
		pe.locks.inherit(ev.Address, ev.Ticket)
	case eventProgress:
		if ago, seen := engine.Peers.LastProgress(ev.From); seen {
			response, _ = json.Marshal(ago) // a number
		}
	}
	return response
}

// suspect has the other PEs try the fabric to a PE that this one has lost, so that all find the same.
func (e *events) suspect(rank int) {
	if e.suspicions.Add(1) <= maxSuspicions {
		go e.send(event{Kind: eventSuspect, About: rank})
	}
}

// queryProgress finds out, within limit, which of the peers that are silent on the fabric are only busy.
func (e *events) queryProgress(limit time.Duration) {
	go func() {
		for rank, text := range e.query(context.Background(), limit, event{Kind: eventProgress}) {
			var ago time.Duration
			if json.Unmarshal(text, &ago) == nil {
				e.pe.engine.Peers.Progressed(rank, ago)
			}
		}
	}()
}

// revoke tells the members of the team in a slot that it is broken after its call of that number. The
// event carries the failed rank, because it can arrive before that rank's own exit does.
func (e *events) revoke(slot int, serial, lastCall uint64) {
	go func() {
		e.send(event{Kind: eventRevoke, About: e.failedMember(slot), Slot: slot, Serial: serial, Call: lastCall})
	}()
}

// failedMember returns a member of that slot's team that is gone, or else this PE.
func (e *events) failedMember(slot int) int {
	members := e.pe.teams.Members(slot)
	for _, p := range e.pe.engine.Stats().Peers {
		if p.Gone != nil && slices.Contains(members, p.Rank) {
			return p.Rank
		}
	}
	return e.pe.Rank()
}

// askOutcome is team.Config.AskOutcome. A PE that has not completed the call never will, once it is asked.
func (e *events) askOutcome(ctx context.Context, call uint64, lostRank int) (teamsync.Outcome, bool) {
	for _, text := range e.query(context.WithoutCancel(ctx), agreementTime, event{Kind: eventAgreement, About: lostRank, Call: call}) {
		var theirs teamsync.Outcome
		if json.Unmarshal(text, &theirs) == nil && theirs.Round == call {
			e.pe.syncs.Adopt(theirs)
			return theirs, true
		}
	}
	return teamsync.Outcome{}, false
}
