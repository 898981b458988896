package moe

import (
	"errors"
	"fmt"

	"github.com/warprail/warprail/pkg/shmem"
)

// Limits on a Config. The first two are also in moe/exchange.cuh.
const (
	maxExperts = 1024
	maxTopK    = 16
	maxHidden  = 32768
	maxTokens  = 8192

	scaleRun = 128
)

// Config describes a layer. It is the same on every PE, but for SMs.
type Config struct {
	// Experts is their number in the job, up to 1,024, and a multiple of the number of PEs. Each PE
	// has an equal run of them, in the order of the ranks.
	Experts int
	// TopK is the number of experts that a token chooses, up to 16.
	TopK int
	// Hidden is the number of values in a token, up to 32,768: a multiple of 8, or with FP8 of 128.
	Hidden int
	// MaxTokens is the most that one PE sends in a round, up to 8,192.
	MaxTokens int
	// FP8 delivers tokens as E4M3, with a float32 scale for each 128 values, in place of BF16.
	FP8 bool
	// SMs caps the multiprocessors that the PE's calls take, each with one block. Zero divides the
	// GPU's among the PEs that share it. Exchanges that run on different streams must fit on the GPU
	// together, or each may wait for another's room.
	SMs int
}

func (c Config) check(pes int) error {
	var problems []error
	need := func(name string, value, most, step int) {
		if value < 1 || value > most {
			problems = append(problems, fmt.Errorf("%w: %s is %d; use 1 to %d", shmem.ErrOutOfRange, name, value, most))
		} else if value%step != 0 {
			problems = append(problems, fmt.Errorf("%w: %s is %d, and must be a multiple of %d", shmem.ErrOutOfRange, name, value, step))
		}
	}
	need("the number of PEs", pes, maxExperts, 1)
	if problems != nil {
		return problems[0]
	}
	need("Experts", c.Experts, maxExperts, pes)
	need("TopK", c.TopK, maxTopK, 1)
	hiddenStep := 8
	if c.FP8 {
		hiddenStep = scaleRun
	}
	need("Hidden", c.Hidden, maxHidden, hiddenStep)
	need("MaxTokens", c.MaxTokens, maxTokens, 1)
	if c.SMs < 0 {
		problems = append(problems, fmt.Errorf("%w: SMs is %d", shmem.ErrOutOfRange, c.SMs))
	}
	return errors.Join(problems...)
}

// HeapSize returns how much of the device heap an exchange takes at most, in a job of that many PEs.
// Where all are mapped it takes about half.
func (c Config) HeapSize(pes int) (uint64, error) {
	if err := c.check(pes); err != nil {
		return 0, err
	}
	const padding = 8 * heapAlign
	l := newLayout(c, pes, true)
	return uint64(l.rows*(l.valueBytes+4*l.scales+4+2*c.Hidden) + 8*l.localExperts + l.workspaceBytes() + padding), nil
}
