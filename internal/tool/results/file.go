package results

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/tool/bench"
)

// Position identifies a row of a File, and grows with the row's place in it. Its high bits are a
// chunk, and its low bits the offset at which the row's record starts there.
type Position uint32

const (
	offsetBits = 16
	chunkSize  = 1 << offsetBits // a chunk ends with the first record that reaches this
)

// File holds the rows of a result file as records. They lie in chunks, so that adding a row never
// copies the others. It has room for 4 GiB of records, and maxFileSize keeps them below 1 GiB.
type File struct {
	Name string

	chunks  []string
	open    strings.Builder // the last chunk, unless that is full
	rows    int
	encoder encoder
	facts   facts
}

// Add appends a row.
func (f *File) Add(r *bench.Row) {
	if f.open.Len() == 0 {
		f.chunks = append(f.chunks, "")
		f.open.Grow(chunkSize + chunkSize/8)
	}
	f.open.Write(f.encoder.encode(r))
	chunk := f.open.String()
	if len(chunk) >= chunkSize {
		chunk = strings.Clone(chunk) // without the spare capacity
		f.open.Reset()
	}
	f.chunks[len(f.chunks)-1] = chunk
	f.rows++
	f.facts.add(r)
}

// Len returns the number of rows.
func (f *File) Len() int { return f.rows }

// from returns the rest of a chunk, from a record on.
func (f *File) from(at Position) string { return f.chunks[at>>offsetBits][at%chunkSize:] }

func (f *File) record(at Position) record {
	r, _ := cutRecord(f.from(at))
	return r
}

// Row returns the row at a position.
func (f *File) Row(at Position) Row {
	r := f.record(at).decode()
	r.Position = at
	return r
}

func (f *File) eachPosition(yield func(Position) bool) {
	for i, chunk := range f.chunks {
		for s := chunk; s != ""; {
			if !yield(Position(i<<offsetBits + len(chunk) - len(s))) {
				return
			}
			_, s = cutRecord(s)
		}
	}
}

func (f *File) positions() []Position {
	return slices.AppendSeq(make([]Position, 0, f.rows), f.eachPosition)
}

// Rows yields the rows in the order of the file.
func (f *File) Rows(yield func(Row) bool) {
	for at := range f.eachPosition {
		if !yield(f.Row(at)) {
			return
		}
	}
}

// RowGroup is rows of a file that measure the same thing, by ascending value. Those with equal
// figures are in the order of the file.
type RowGroup struct {
	file      *File
	key       string
	positions []Position
}

// Groups sorts positions, and yields the groups of their rows. Those of one benchmark are adjacent,
// and so are those with equal traits.
func (f *File) Groups(positions []Position) iter.Seq[RowGroup] {
	slices.SortFunc(positions, f.compareRows)
	return func(yield func(RowGroup) bool) {
		for rest := positions; len(rest) > 0; {
			g := f.firstGroup(rest)
			if !yield(g) {
				return
			}
			rest = rest[len(g.positions):]
		}
	}
}

func (f *File) compareRows(a, b Position) int {
	restA, restB := f.from(a), f.from(b)
	for range 3 { // the key, the value and the extent
		var x, y string
		x, restA = cutText(restA)
		y, restB = cutText(restB)
		if order := strings.Compare(x, y); order != 0 {
			return order
		}
	}
	return cmp.Compare(a, b)
}

// firstGroup returns the group with which sorted positions start. If there are none, its key is empty.
func (f *File) firstGroup(positions []Position) RowGroup {
	g := RowGroup{file: f}
	for n, at := range positions {
		key, _ := cutText(f.from(at))
		if n > 0 && key != g.key {
			break
		}
		g.key, g.positions = key, positions[:n+1]
	}
	return g
}

// Len returns the number of rows.
func (g RowGroup) Len() int { return len(g.positions) }

// Rows yields the group's rows.
func (g RowGroup) Rows(yield func(Row) bool) {
	for _, at := range g.positions {
		if !yield(g.file.Row(at)) {
			return
		}
	}
}

func (g RowGroup) hasSeveralRuns() bool {
	return !g.file.record(g.positions[0]).sameRun(g.file.record(g.positions[len(g.positions)-1]))
}

func (g RowGroup) hasSeveralHosts() bool {
	first := g.file.Row(g.positions[0])
	for r := range g.Rows {
		if r.Hardware != first.Hardware || r.Settings != first.Settings {
			return true
		}
	}
	return false
}
