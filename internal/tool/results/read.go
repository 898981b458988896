package results

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/warprail/warprail/internal/tool/bench"
)

const (
	newestVersion = 1
	// maxLine bounds the memory that parsing one row takes. A row of 1,000 repeats on 4,096 PEs has under 100 KiB.
	maxLine = 1 << 20
	noBytes = math.MinInt // until a row gives them, since 0 is a size
	// No measurement comes near these, and ratios and logarithms within them are finite.
	leastFigure, mostFigure = 1e-15, 1e15
)

var (
	errCutShort = errors.New("the last line is cut short; remove it to use the rows before it")
	errLongLine = fmt.Errorf("a row holds at most %d MiB; want one row on each line", maxLine>>20)
)

// parse passes each row of a file of JSON lines or CSV to take, which must not keep the pointer.
// It holds one line at a time. A file without rows is an error.
func parse(name string, r io.Reader, take func(*bench.Row)) error {
	buffer := bufio.NewReaderSize(transform.NewReader(r, unicode.BOMOverride(transform.Nop)), maxLine)
	head, err := buffer.Peek(maxLine)
	if err != nil && !errors.Is(err, io.EOF) {
		return fmt.Errorf("%s: %w", name, err)
	}
	text, lineEnd := io.Reader(buffer), "\n"
	if !bytes.Contains(head, []byte("\n")) { // some spreadsheets end lines with CR alone
		text, lineEnd = crToLF{buffer}, "\r"
	}
	first, _, _ := bytes.Cut(bytes.TrimSpace(head), []byte(lineEnd))
	line, rows := 0, 0
	counted := func(r *bench.Row) {
		rows++
		take(r)
	}
	if bytes.HasPrefix(first, []byte("{")) {
		line, err = parseJSON(text, counted)
	} else {
		line, err = parseCSV(text, string(first), counted)
	}
	switch {
	case err != nil:
		return fmt.Errorf("%s:%d: %w", name, line, err)
	case rows == 0:
		return fmt.Errorf("%s: no results in it", name)
	}
	return nil
}

type crToLF struct{ text io.Reader }

func (c crToLF) Read(p []byte) (int, error) {
	n, err := c.text.Read(p)
	for i, b := range p[:n] {
		if b == '\r' {
			p[i] = '\n'
		}
	}
	return n, err
}

// restIsBlank reads on, and reports whether only white space is left.
func restIsBlank(text *bufio.Reader) bool {
	for {
		b, err := text.ReadByte()
		if err != nil {
			return errors.Is(err, io.EOF)
		}
		if !strings.ContainsRune(" \t\r\n", rune(b)) {
			return false
		}
	}
}

// parseJSON passes each row of text to take, or returns the first damaged line.
func parseJSON(text io.Reader, take func(*bench.Row)) (line int, err error) {
	lines := bufio.NewReaderSize(text, maxLine+len("\r\n"))
	var row bench.Row
	for atEnd := false; !atEnd; {
		line++
		object, err := lines.ReadSlice('\n')
		atEnd = errors.Is(err, io.EOF)
		switch {
		case errors.Is(err, bufio.ErrBufferFull):
			return line, errLongLine
		case err != nil && !atEnd:
			return line, err
		}
		// A file that was appended to another brings its byte order mark.
		object = bytes.TrimSpace(bytes.TrimPrefix(object, []byte("\ufeff")))
		if len(object) == 0 {
			continue
		}
		switch err := jsonRow(&row, object); {
		case err == nil:
			take(&row)
		case !errors.Is(err, io.ErrUnexpectedEOF):
			return line, err
		case restIsBlank(lines):
			return line, errCutShort
		default:
			return line, errors.New("the line ends inside its JSON object; want a whole object on each line")
		}
	}
	return 0, nil
}

func jsonRow(r *bench.Row, text []byte) error {
	if text[0] != '{' {
		return fmt.Errorf("%.40q is not a JSON object", text)
	}
	*r = bench.Row{Bytes: noBytes}
	if json.Unmarshal(text, r) == nil {
		return check(r)
	}
	// A decoder is slower, but tells a line that is cut short from one with more after its object.
	decoder := json.NewDecoder(bytes.NewReader(text))
	err := decoder.Decode(r) // it goes on after a field of the wrong type
	mismatch, mistyped := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case r.Version > newestVersion:
	case mistyped:
		return fmt.Errorf("%s is a JSON %.40s, want %s", mismatch.Field, mismatch.Value, describe(mismatch.Type))
	case err != nil:
		return fmt.Errorf("bad JSON: %w", err)
	case decoder.InputOffset() < int64(len(text)):
		return fmt.Errorf("%.40q follows the JSON object; want one object on each line", text[decoder.InputOffset():])
	}
	return check(r)
}

func check(r *bench.Row) error {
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
	for _, f := range [...]struct {
		name  string
		value float64
	}{{"value", r.Value}, {"min", r.Min}, {"max", r.Max}, {"ci_low", r.CILow}, {"ci_high", r.CIHigh}, {"baseline_value", r.BaselineValue}} {
		if f.value == 0 {
			continue
		}
		if err := checkFigure(f.name, f.value); err != nil {
			return err
		}
	}
	for _, x := range r.Samples {
		if err := checkFigure("one of samples", x); err != nil {
			return err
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

func checkFigure(name string, x float64) error {
	if x < leastFigure || x > mostFigure {
		return fmt.Errorf("%s is %g, want a figure from %g to %g", name, x, leastFigure, mostFigure)
	}
	return nil
}
