package results

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
)

// ErrRegression means that a figure is significantly worse.
var ErrRegression = errors.New("regression")

// reportOrder orders the entries of a report as their rows came in the file: by section, and then by row.
type reportOrder struct{ section, row Position }

func (r reportOrder) compare(s reportOrder) int {
	return cmp.Or(cmp.Compare(r.section, s.section), cmp.Compare(r.row, s.row))
}

// pair is a measurement that both files have. There may be millions, so it points to its rows.
type pair struct {
	reportOrder          // in A; a section is a benchmark
	start       [2]int32 // of its group, in each file's index
	judgement
}

// Comparison is what changed from one file to another.
type Comparison struct {
	// Warnings say why the files may not be comparable.
	Warnings []string

	files     [2]*File
	index     [2][]Position // every row of each file, in groups
	names     [2]string
	threshold float64
	pairs     []pair
	only      [2][]reportOrder // a section is the rows with equal traits
	notes     []string
}

// Compare pairs the rows that measure the same thing. A change of less than threshold percent
// counts as none. It is an error if no rows pair.
func Compare(a, b *File, threshold float64) (*Comparison, error) {
	c := &Comparison{files: [2]*File{a, b}, names: [2]string{Printable(a.Name), Printable(b.Name)}, threshold: threshold}
	var groups [2]int
	for side, f := range c.files {
		c.index[side] = f.positions()
		groups[side] = c.sortAndCount(side)
	}
	paired := 0
	c.match(func([2]int32) { paired++ }, func(int, RowGroup) {})
	if paired == 0 {
		return nil, fmt.Errorf("no row is in both files\n  %s has %s\n  %s has %s", c.names[0], example(a), c.names[1], example(b))
	}
	// Exact capacities, since a growing slice is in memory twice.
	c.pairs, c.only = make([]pair, 0, paired), [2][]reportOrder{make([]reportOrder, 0, groups[0]-paired), make([]reportOrder, 0, groups[1]-paired)}
	c.match(func(start [2]int32) {
		p := pair{start: start}
		before, after := c.pool(p)
		p.row, p.judgement = slices.Min(before.group.positions), judge(before, after, threshold)
		c.pairs = append(c.pairs, p)
	}, func(side int, g RowGroup) {
		c.only[side] = append(c.only[side], reportOrder{row: slices.Min(g.positions)})
	})

	numberSections(c.pairs, func(p *pair) *reportOrder { return &p.reportOrder }, func(at Position) string { return a.Row(at).Trait("bench") })
	slices.SortFunc(c.pairs, func(p, q pair) int { return p.compare(q.reportOrder) })
	for side, f := range c.files {
		numberSections(c.only[side], func(r *reportOrder) *reportOrder { return r }, func(at Position) string { return f.Row(at).TraitKey })
		slices.SortFunc(c.only[side], reportOrder.compare)
	}
	c.compareHosts(a.facts, b.facts)
	return c, nil
}

func example(f *File) string {
	for r := range f.Rows {
		return "rows such as " + describeRow(r)
	}
	return "none that the filters choose"
}

// sortAndCount puts a file's index in groups, notes those that have several runs, and returns how many groups there are.
func (c *Comparison) sortAndCount(side int) (groups int) {
	repeated, mixed := 0, false
	for g := range c.files[side].Groups(c.index[side]) {
		groups++
		if g.hasSeveralRuns() {
			repeated++
			mixed = mixed || g.hasSeveralHosts()
		}
	}
	if repeated > 0 {
		c.notes = append(c.notes, fmt.Sprintf("%s has several runs of %s, which are pooled", c.names[side], count(repeated, "row")))
	}
	if mixed {
		c.Warnings = append(c.Warnings, fmt.Sprintf("the pooled runs in %s differ in hardware or settings", c.names[side]))
	}
	return groups
}

func (c *Comparison) groupAt(side int, start int32) RowGroup {
	return c.files[side].firstGroup(c.index[side][start:])
}

func (c *Comparison) pool(p pair) (before, after Pooled) {
	return c.groupAt(0, p.start[0]).Pool(), c.groupAt(1, p.start[1]).Pool()
}

// match merges the two indexes. It calls both for a group that is in both files, and one for any other.
func (c *Comparison) match(both func(start [2]int32), one func(side int, g RowGroup)) {
	var start [2]int32
	groups := [2]RowGroup{c.groupAt(0, 0), c.groupAt(1, 0)}
	advance := func(side int) {
		start[side] += int32(len(groups[side].positions))
		groups[side] = c.groupAt(side, start[side])
	}
	for {
		switch a, b := groups[0].key, groups[1].key; { // empty at the end of an index
		case a == "" && b == "":
			return
		case a == b:
			both(start)
			advance(0)
			advance(1)
		case b == "" || a != "" && a < b:
			one(0, groups[0])
			advance(0)
		default:
			one(1, groups[1])
			advance(1)
		}
	}
}

// numberSections gives each entry the position of the first row of its section. A section is the
// entries whose rows have the same title, and those must be adjacent.
func numberSections[T any](entries []T, rankOf func(*T) *reportOrder, title func(Position) string) {
	for len(entries) > 0 {
		first := rankOf(&entries[0]).row
		n, own := 1, title(first)
		for ; n < len(entries) && title(rankOf(&entries[n]).row) == own; n++ {
			first = min(first, rankOf(&entries[n]).row)
		}
		for i := range n {
			rankOf(&entries[i]).section = first
		}
		entries = entries[n:]
	}
}

// Regression returns an error that wraps ErrRegression if any row is worse.
func (c *Comparison) Regression() error {
	if n := c.count(worse); n > 0 {
		return fmt.Errorf("%w in %s, by %g%% or more", ErrRegression, count(n, "row"), c.threshold)
	}
	return nil
}

func (c *Comparison) count(v change) (n int) {
	for _, p := range c.pairs {
		if p.change == v {
			n++
		}
	}
	return n
}
