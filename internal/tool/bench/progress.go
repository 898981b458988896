package bench

import (
	"strings"
	"time"

	"github.com/warprail/warprail/internal/config"
)

// Progress is how far a run has come. It is reported between trials, and so disturbs none.
type Progress struct {
	Done, Steps int     // of bench all; zero otherwise
	Test        string  // what is being done
	Operations  int     // in that test so far
	Bandwidth   float64 // of warprail's last trial, in GB/s; zero if there was none
	Link        float64 // as in Row
}

// meter follows rank 0's trials. Nil ignores them.
type meter struct {
	Progress
	show     func(Progress)
	bench    string
	bytes    int
	baseline bool // the running trial is a baseline's
}

// begin starts a test whose operations each move that many bytes.
func (m *meter) begin(test string, bytes int, where Row) {
	if m == nil {
		return
	}
	words := []string{m.bench, strings.TrimPrefix(test, m.bench), where.Transport}
	if bytes > 0 {
		words = append(words, config.FormatSize(uint64(bytes)))
	}
	m.Progress, m.bytes = Progress{Test: strings.Join(strings.Fields(strings.Join(words, " ")), " "), Link: where.Link}, bytes
	m.show(m.Progress)
}

// asBaseline marks a trial as a baseline's, whose bandwidth is not shown as ours.
func (m *meter) asBaseline(t trial) trial {
	if m == nil {
		return t
	}
	return func(count int) (time.Duration, error) {
		m.baseline = true
		return t(count)
	}
}

func (m *meter) run(t trial, count int) (time.Duration, error) {
	if m == nil {
		return t(count)
	}
	m.baseline = false
	elapsed, err := t(count)
	if err == nil {
		m.Operations += count
		if !m.baseline {
			m.Bandwidth = float64(count) * float64(m.bytes) / float64(max(elapsed, 1))
		}
		m.show(m.Progress)
	}
	return elapsed, err
}
