package results

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/warprail/warprail/internal/bench"
)

const (
	newestVersion = 1
	maxFileSize   = 64 << 20
	noBytes       = math.MinInt // until a row gives them, since 0 is a size
	// No measurement comes near these, and ratios and logarithms within them are finite.
	leastFigure, mostFigure = 1e-15, 1e15
)

var errCutShort = errors.New("the last line is cut short; remove it to use the rows before it")

// File is the rows of a result file, in order.
type File struct {
	Name string
	Rows []bench.Row
}

// Load reads files of JSON lines or CSV. The name "-" stands for stdin. A file without rows is an error.
func Load(names []string, stdin io.Reader) ([]File, error) {
	files := make([]File, len(names))
	for i, name := range names {
		var err error
		switch {
		case name != "-":
			files[i], err = open(name)
		case slices.Contains(names[:i], name):
			err = errors.New("standard input (-) can be read only once")
		default:
			files[i], err = read("stdin", stdin)
		}
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

func open(name string) (File, error) {
	file, err := os.Open(name)
	if err != nil {
		return File{}, err
	}
	f, err := read(name, file)
	return f, errors.Join(err, file.Close())
}

func read(name string, r io.Reader) (File, error) {
	data, err := readAll(r, maxFileSize)
	if err != nil {
		return File{}, fmt.Errorf("%s: %w", name, err)
	}
	if !bytes.Contains(data, []byte("\n")) { // some spreadsheets end lines with CR alone
		data = bytes.ReplaceAll(data, []byte("\r"), []byte("\n"))
	}
	parse := parseCSV
	if bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")) {
		parse = parseJSON
	}
	rows, line, err := parse(data)
	switch {
	case err != nil:
		return File{}, fmt.Errorf("%s:%d: %w", name, line, err)
	case len(rows) == 0:
		return File{}, fmt.Errorf("%s: no results in it", name)
	}
	return File{name, rows}, nil
}

// readAll returns r's text in UTF-8.
func readAll(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), limit+1))
	if int64(len(data)) > limit {
		return nil, fmt.Errorf("a result file holds at most %d MiB", limit>>20)
	}
	return data, err
}

// parseJSON returns the rows in data, or the first damaged line.
func parseJSON(data []byte) (rows []bench.Row, line int, err error) {
	rest := bytes.TrimRight(data, " \t\r\n")
	for len(rest) > 0 {
		var text []byte
		text, rest, _ = bytes.Cut(rest, []byte("\n"))
		line++
		// A file that was appended to another brings its byte order mark.
		if text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))); len(text) == 0 {
			continue
		}
		row, err := jsonRow(text)
		if errors.Is(err, io.ErrUnexpectedEOF) {
			err = errCutShort
			if len(rest) > 0 {
				err = errors.New("the line ends inside its JSON object; want a whole object on each line")
			}
		}
		if err != nil {
			return nil, line, err
		}
		rows = append(rows, row)
	}
	return rows, 0, nil
}

func jsonRow(text []byte) (r bench.Row, err error) {
	if text[0] != '{' {
		return r, fmt.Errorf("%.40q is not a JSON object", text)
	}
	r.Bytes = noBytes
	decoder := json.NewDecoder(bytes.NewReader(text))
	err = decoder.Decode(&r) // it goes on after a field of the wrong type
	mismatch, mistyped := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case r.Version > newestVersion:
	case mistyped:
		return r, fmt.Errorf("%s is a JSON %.40s, want %s", mismatch.Field, mismatch.Value, describe(mismatch.Type))
	case err != nil:
		return r, fmt.Errorf("bad JSON: %w", err)
	case decoder.InputOffset() < int64(len(text)):
		return r, fmt.Errorf("%.40q follows the JSON object; want one object on each line", text[decoder.InputOffset():])
	}
	return r, check(r)
}

func check(r bench.Row) error {
	switch {
	case r.Version > newestVersion:
		return fmt.Errorf("format version %d is from a newer warprail; this one reads version %d", r.Version, newestVersion)
	case r.Version < 1:
		return errors.New("no format version; want a row from warprail bench --json or --csv")
	case r.Bytes == noBytes:
		return errors.New("bytes is missing")
	case r.Bytes < 0:
		return fmt.Errorf("bytes is %d, want 0 or more", r.Bytes)
	}
	for _, field := range [][2]string{{"bench", r.Bench}, {"test", r.Test}, {"unit", r.Unit}} {
		if strings.TrimSpace(field[1]) == "" {
			return fmt.Errorf("%s is missing", field[0])
		}
	}
	if r.Value == 0 {
		return errors.New("value is missing or 0")
	}
	type figure struct {
		name  string
		value float64
	}
	figures := []figure{{"value", r.Value}, {"min", r.Min}, {"max", r.Max}, {"ci_low", r.CILow}, {"ci_high", r.CIHigh}, {"baseline_value", r.BaselineValue}}
	figures = slices.DeleteFunc(figures, func(f figure) bool { return f.value == 0 })
	for _, x := range r.Samples {
		figures = append(figures, figure{"one of samples", x})
	}
	for _, f := range figures {
		if f.value < leastFigure || f.value > mostFigure {
			return fmt.Errorf("%s is %g, want a figure from %g to %g", f.name, f.value, leastFigure, mostFigure)
		}
	}
	switch {
	case r.Min > r.Value || (r.Max != 0 && r.Max < r.Value):
		return fmt.Errorf("value %g is not between min %g and max %g", r.Value, r.Min, r.Max)
	case r.CILow > r.CIHigh:
		return fmt.Errorf("ci_low %g is above ci_high %g", r.CILow, r.CIHigh)
	}
	return nil
}
