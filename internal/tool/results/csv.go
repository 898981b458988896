// Package results writes, reads and compares files of benchmark results.
package results

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/tool/bench"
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
			cells[i], err = c.cell(&r)
			if err != nil {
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

// parseCSV passes each row of text to take, or returns the first damaged line. Columns go by their
// names, and a later header, as in files that were joined, replaces the first.
func parseCSV(text io.Reader, first string, take func(*bench.Row)) (line int, err error) {
	source := &csvSource{text: text}
	buffer := bufio.NewReaderSize(source, csvBuffer)
	in := csv.NewReader(buffer) // which reads from buffer itself, and so leaves the rest there
	in.FieldsPerRecord, in.ReuseRecord = -1, true
	if i := strings.IndexAny(first, ",;\t"); i >= 0 {
		in.Comma = rune(first[i])
	}
	in.TrimLeadingSpace = in.Comma != '\t'
	var layout []*column
	var row bench.Row
	for {
		source.allowance = maxLine + csvBuffer
		cells, err := in.Read()
		switch bad, malformed := errors.AsType[*csv.ParseError](err); {
		case err == nil:
		case errors.Is(err, io.EOF):
			return 0, nil
		case !malformed:
			return line + 1, err
		case layout == nil:
			return bad.StartLine, notResults(first)
		case bad.StartLine == bad.Line && errors.Is(err, csv.ErrQuote) && restIsBlank(buffer) && source.quotes%2 == 1:
			return bad.StartLine, errCutShort
		default:
			return bad.StartLine, fmt.Errorf("bad CSV: %w", bad.Err)
		}
		line, _ = in.FieldPos(0)
		switch {
		case !slices.ContainsFunc(cells, func(cell string) bool { return strings.TrimSpace(cell) != "" }):
		case names(cells, "version") && names(cells, "bench"):
			layout = layoutOf(cells)
			err = checkHeader(layout)
		case layout == nil:
			err = notResults(first)
		case len(cells) < len(layout) && restIsBlank(buffer):
			err = errCutShort
		case len(cells) != len(layout):
			err = fmt.Errorf("%d cells, where the header has %d", len(cells), len(layout))
		default:
			if err = csvRow(&row, layout, cells); err == nil {
				take(&row)
			}
		}
		if err != nil {
			return line, err
		}
	}
}

const csvBuffer = 4096

// csvSource bounds the record that encoding/csv is reading, and counts the quotation marks.
type csvSource struct {
	text      io.Reader
	allowance int // bytes that the record may still take
	quotes    int
}

func (s *csvSource) Read(p []byte) (int, error) {
	if s.allowance <= 0 {
		return 0, errLongLine
	}
	n, err := s.text.Read(p)
	s.allowance -= n
	s.quotes += bytes.Count(p[:n], []byte(`"`))
	return n, err
}

func notResults(line string) error {
	return fmt.Errorf("%.40q is neither a JSON object nor a CSV header with version and bench; save results with warprail bench --json or --csv", line)
}

// layoutOf takes cells as a header. An unknown column is nil.
func layoutOf(cells []string) []*column {
	layout := make([]*column, len(cells))
	for i, cell := range cells {
		layout[i] = columnNamed[strings.ToLower(headerName(cell))]
	}
	return layout
}

func headerName(cell string) string {
	return strings.TrimFunc(cell, func(r rune) bool { return r == ' ' || r == '\t' || r == '\ufeff' })
}

// names reports whether cells, taken as a header, have the column.
func names(cells []string, column string) bool {
	return slices.ContainsFunc(cells, func(cell string) bool { return strings.EqualFold(headerName(cell), column) })
}

func checkHeader(layout []*column) error {
	for i, c := range layout {
		if c != nil && slices.Contains(layout[i+1:], c) {
			return fmt.Errorf("the header has %s twice", c.name)
		}
	}
	return nil
}

func csvRow(r *bench.Row, layout []*column, cells []string) (err error) {
	*r = bench.Row{Bytes: noBytes}
	for i, c := range layout {
		if c != nil {
			err = cmp.Or(err, c.set(r, cells[i]))
		}
	}
	if err != nil && r.Version <= newestVersion { // a newer version explains any other fault
		return err
	}
	return check(r)
}
