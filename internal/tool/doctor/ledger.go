package doctor

import (
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/bootstrap"
)

// ledger is all that one PE has found. In round r a PE puts to the one r+1 ranks on.
type ledger struct {
	Host, HostID, GPU string // GPU is the bus address
	Findings          []Finding
	Routes            []Kind         // without the span
	Route             []int          // by round, an index into Routes
	Speeds            []float32      // by round
	Checked           int            // rounds whose incoming data has been compared
	Wrong             map[int]string // by sender
	Retests           []retest
	Stop              *stop
}

// stop is why a PE ended its examination early.
type stop struct {
	Text  string
	To    int  // the target of its failed put, or nobody
	Waits bool // it was only waiting for others, so the cause may lie there
}

func target(rank, round, pes int) int { return (rank + round + 1) % pes }

// rounds covers every ordered pair. The PE of a job of one puts to itself.
func rounds(pes int) int { return max(pes-1, 1) }

// book guards a ledger, and answers other PEs' questions about it: whether it is complete, and
// then a page at a time.
type book struct {
	mu       sync.Mutex
	ledger   ledger
	complete bool
	text     []byte // the ledger as it was when its first page was read
}

const (
	askComplete = "complete"
	pageSize    = bootstrap.MaxAnswer - 1
	yes, no     = 'y', 'n'
)

func (b *book) write(change func(*ledger)) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.complete {
		change(&b.ledger)
	}
}

func (b *book) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.complete = true
}

func mark(done bool) []byte {
	if done {
		return []byte{yes}
	}
	return []byte{no}
}

func (b *book) answer(question []byte) []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	page, err := strconv.ParseUint(string(question), 10, 16)
	if err != nil {
		return mark(b.complete)
	}
	if page == 0 {
		b.text, _ = json.Marshal(b.ledger) // a ledger always encodes
	}
	rest := b.text[min(int(page)*pageSize, len(b.text)):]
	return append(mark(len(rest) <= pageSize), rest[:min(len(rest), pageSize)]...)
}

func ask(ctx context.Context, group bootstrap.Group, limit time.Duration, question string) (answers [][]byte, done bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	answers = group.Ask(ctx, []byte(question))
	return answers, !slices.ContainsFunc(answers, func(a []byte) bool { return len(a) > 0 && a[0] == no })
}

// collect returns the ledgers by rank, with nil for a PE that does not answer.
func collect(ctx context.Context, group bootstrap.Group, limit time.Duration) []*ledger {
	texts := make([][]byte, group.Size())
	for page, done := 0, false; !done; page++ {
		var answers [][]byte
		answers, done = ask(ctx, group, limit, strconv.Itoa(page))
		for rank, a := range answers {
			if len(a) > 0 {
				texts[rank] = append(texts[rank], a[1:]...)
			}
		}
	}
	all := make([]*ledger, len(texts))
	for rank, text := range texts {
		if l := new(ledger); json.Unmarshal(text, l) == nil {
			all[rank] = l
		}
	}
	return all
}
