package bench

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/warprail/warprail/internal/errs"
)

// The first byte of a contribution to the group.
const (
	tagExchange = iota
	tagTime
)

// gather is an all-gather on the harness's own group. Each part starts with its tag.
func (m *member) gather(ctx context.Context, tag byte, mine []byte) ([][]byte, error) {
	ctx, cancel := m.bound(ctx)
	defer cancel()
	all, err := m.group.AllGather(ctx, append([]byte{tag}, mine...))
	for rank, part := range all {
		if len(part) == 0 || part[0] == tagTime && len(part) != 9 {
			return nil, fmt.Errorf("%w: PE %d is not running this benchmark", errs.ErrMismatch, rank)
		}
	}
	return all, err
}

// exchange gives the peer these bytes, and returns the peer's.
func (m *member) exchange(ctx context.Context, mine []byte) ([]byte, error) {
	all, err := m.gather(ctx, tagExchange, mine)
	if err != nil {
		return nil, err
	}
	return all[m.peer][1:], nil
}

// slowest waits, without polling, for every PE to call it, and returns the longest of the leaders'
// times. Until then it takes part in the all-gathers with which other pairs are still exchanging bytes.
func (m *member) slowest(ctx context.Context, mine time.Duration) (time.Duration, error) {
	if !m.leads {
		mine = 0
	}
	return m.longest(ctx, mine)
}

// longest is like slowest, but counts the times of all PEs.
func (m *member) longest(ctx context.Context, mine time.Duration) (time.Duration, error) {
	for {
		all, err := m.gather(ctx, tagTime, binary.LittleEndian.AppendUint64(nil, uint64(mine)))
		if err != nil {
			return 0, err
		}
		longest, came := time.Duration(0), 0
		for _, part := range all {
			if part[0] == tagTime {
				longest, came = max(longest, time.Duration(binary.LittleEndian.Uint64(part[1:]))), came+1
			}
		}
		if came == len(all) {
			return longest, nil
		}
	}
}

// agree takes the outcome of a step on each PE, and fails on all if it failed on any.
func (m *member) agree(ctx context.Context, mine error) error {
	var message []byte
	switch {
	case errors.Is(mine, errs.ErrNotSupported):
		message = fmt.Append([]byte{1}, mine)
	case mine != nil:
		message = fmt.Append([]byte{0}, mine)
	}
	all, err := m.gather(ctx, tagExchange, message)
	if mine != nil || err != nil {
		return cmp.Or(mine, err)
	}
	for rank, part := range all {
		if len(part) > 1 && part[1] == 1 {
			return fmt.Errorf("%w on PE %d: %s", errs.ErrNotSupported, rank, part[2:])
		} else if len(part) > 1 {
			return fmt.Errorf("PE %d: %s", rank, part[2:])
		}
	}
	return nil
}

func (m *member) barrier(ctx context.Context) error {
	if m.pe != nil {
		return m.pe.Barrier(ctx)
	}
	_, err := m.slowest(ctx, 0)
	return err
}

// gatherJSON returns every rank's value.
func gatherJSON[T any](ctx context.Context, m *member, mine T) ([]T, error) {
	message, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	parts, err := m.gather(ctx, tagExchange, message)
	all := make([]T, len(parts))
	for i := 0; err == nil && i < len(all); i++ {
		err = json.Unmarshal(parts[i][1:], &all[i])
	}
	return all, err
}
