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

// peResult is all that one PE has found. In round r a PE puts to the one r+1 ranks on.
type peResult struct {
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

// stop is why a PE ended its checks early.
type stop struct {
	Text  string
	To    int  // the target of its failed put, or nobody
	Waits bool // it was only waiting for others, so the cause may lie there
}

func target(rank, round, pes int) int { return (rank + round + 1) % pes }

// rounds covers every ordered pair. The PE of a job of one puts to itself.
func rounds(pes int) int { return max(pes-1, 1) }

// resultStore guards a PE's result, and serves other PEs' queries about it. A request is queryComplete,
// or the number of a page of the result's JSON. A response starts with yes or no: whether the result is
// complete, or this page is the last.
type resultStore struct {
	mu       sync.Mutex
	result   peResult
	complete bool
	text     []byte // the JSON of the result, as it was when its first page was read
}

const (
	queryComplete = "complete"
	pageSize      = bootstrap.MaxQueryPayload - 1
	yes, no       = 'y', 'n'
)

func (s *resultStore) update(change func(*peResult)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.complete {
		change(&s.result)
	}
}

func (s *resultStore) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.complete = true
}

func statusByte(done bool) []byte {
	if done {
		return []byte{yes}
	}
	return []byte{no}
}

func (s *resultStore) serve(request []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	page, err := strconv.ParseUint(string(request), 10, 16)
	if err != nil {
		return statusByte(s.complete)
	}
	if page == 0 {
		s.text, _ = json.Marshal(s.result) // a result always encodes
	}
	rest := s.text[min(int(page)*pageSize, len(s.text)):]
	return append(statusByte(len(rest) <= pageSize), rest[:min(len(rest), pageSize)]...)
}

// query sends a request to every PE. done says that no response starts with no.
func query(ctx context.Context, group bootstrap.Group, limit time.Duration, request string) (responses [][]byte, done bool) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	responses = group.Query(ctx, []byte(request))
	return responses, !slices.ContainsFunc(responses, func(a []byte) bool { return len(a) > 0 && a[0] == no })
}

// collectResults returns the results by rank, with nil for a PE that does not answer.
func collectResults(ctx context.Context, group bootstrap.Group, limit time.Duration) []*peResult {
	texts := make([][]byte, group.Size())
	for page, done := 0, false; !done; page++ {
		var responses [][]byte
		responses, done = query(ctx, group, limit, strconv.Itoa(page))
		for rank, a := range responses {
			if len(a) > 0 {
				texts[rank] = append(texts[rank], a[1:]...)
			}
		}
	}
	all := make([]*peResult, len(texts))
	for rank, text := range texts {
		if l := new(peResult); json.Unmarshal(text, l) == nil {
			all[rank] = l
		}
	}
	return all
}
