// Package results writes, reads and compares files of benchmark results.
package results

import (
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/bench"
)

// CSV returns a function that writes rows to w as they come, the first under a header. All
// benchmarks have the same columns.
func CSV(w io.Writer) func(bench.Row) error {
	out := csv.NewWriter(w)
	started := false
	return func(r bench.Row) (err error) {
		header, cells := make([]string, len(columns)), make([]string, len(columns))
		for i, c := range columns {
			header[i] = c.name
			if cells[i], err = c.cell(&r); err != nil {
				return fmt.Errorf("%s: %w", c.name, err)
			}
		}
		if started {
			return out.WriteAll([][]string{cells})
		}
		started = true
		return out.WriteAll([][]string{header, cells})
	}
}

// parseCSV returns the rows in data, or the first damaged line. Columns go by their names, and a
// later header, as in files that were joined, replaces the first.
func parseCSV(data []byte) (rows []bench.Row, line int, err error) {
	in := csv.NewReader(bytes.NewReader(data))
	in.FieldsPerRecord = -1
	first, _, _ := bytes.Cut(bytes.TrimSpace(data), []byte("\n"))
	if i := bytes.IndexAny(first, ",;\t"); i >= 0 {
		in.Comma = rune(first[i])
	}
	in.TrimLeadingSpace = in.Comma != '\t'
	var layout []*column
	for {
		cells, err := in.Read()
		if errors.Is(err, io.EOF) {
			return rows, 0, nil
		}
		last := len(bytes.TrimSpace(data[in.InputOffset():])) == 0
		if bad, ok := errors.AsType[*csv.ParseError](err); ok {
			switch {
			case layout == nil:
				return nil, bad.StartLine, notResults(string(first))
			case last && bad.StartLine == bad.Line && bytes.Count(data, []byte(`"`))%2 == 1 && errors.Is(err, csv.ErrQuote):
				return nil, bad.StartLine, errCutShort
			}
			return nil, bad.StartLine, fmt.Errorf("bad CSV: %w", bad.Err)
		}
		line, _ := in.FieldPos(0)
		switch header := layoutOf(cells); {
		case strings.TrimSpace(strings.Join(cells, "")) == "":
		case has(header, "version") && has(header, "bench"):
			layout, err = header, checkHeader(header)
		case layout == nil:
			err = notResults(string(first))
		case len(cells) < len(layout) && last:
			err = errCutShort
		case len(cells) != len(layout):
			err = fmt.Errorf("%d cells, where the header has %d", len(cells), len(layout))
		default:
			var row bench.Row
			row, err = csvRow(layout, cells)
			rows = append(rows, row)
		}
		if err != nil {
			return nil, line, err
		}
	}
}

func notResults(line string) error {
	return fmt.Errorf("%.40q is neither a JSON object nor a CSV header with version and bench; save results with warprail bench --json or --csv", line)
}

// layoutOf takes cells as a header. An unknown column is nil.
func layoutOf(cells []string) []*column {
	layout := make([]*column, len(cells))
	for i, cell := range cells {
		layout[i] = columnNamed[strings.ToLower(strings.Trim(cell, " \t\ufeff"))]
	}
	return layout
}

func has(layout []*column, name string) bool { return slices.Contains(layout, columnNamed[name]) }

func checkHeader(layout []*column) error {
	for i, c := range layout {
		if c != nil && slices.Contains(layout[i+1:], c) {
			return fmt.Errorf("the header has %s twice", c.name)
		}
	}
	return nil
}

func csvRow(layout []*column, cells []string) (r bench.Row, err error) {
	r.Bytes = noBytes
	for i, c := range layout {
		if c != nil {
			err = cmp.Or(err, c.set(&r, cells[i]))
		}
	}
	if err != nil && r.Version <= newestVersion { // a newer version explains any other fault
		return r, err
	}
	return r, check(r)
}
