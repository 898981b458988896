package bench

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/warprail/warprail/internal/config"
)

// besideEachOther emits each row of several rails again beside that of one rail, and each row of
// another queue beside that of the pinned one, where the run measured both.
func (p *plan) besideEachOther(rows []Row) error {
	rows = slices.CompactFunc(slices.Clone(rows), sameFigure)
	for _, side := range []struct {
		name string
		of   func(Row) Row
	}{
		{"one rail", func(r Row) Row { r.Rails, r.Policy = min(r.Rails, 1), config.PolicySingle; return r }},
		{"the pinned queue", func(r Row) Row { r.Queue = config.QueuePinned; return r }},
	} {
		for _, r := range rows {
			want := identity(side.of(r))
			i := slices.IndexFunc(rows, func(other Row) bool { return identity(other) == want })
			if i < 0 || want == identity(r) {
				continue
			}
			r.Baseline, r.BaselineValue, r.BaselineParts = side.name, rows[i].Value, nil
			if err := p.out.emit(r); err != nil {
				return err
			}
		}
	}
	return nil
}

// sameFigure reports whether two rows are one measurement beside different baselines.
func sameFigure(a, b Row) bool { return identity(a) == identity(b) && a.Value == b.Value }

// identity tells apart the measurements of one benchmark's run.
func identity(r Row) string {
	return fmt.Sprintln(r.Test, r.Transport, r.Memory, r.Rails, r.Policy, r.Queue, r.Bytes, r.Grid, cmp.Or(r.Collective, &Collective{}).Buffers)
}
