package results

import (
	"bytes"
	"encoding/binary"
	"iter"
	"math"
	"strconv"
	"strings"

	"github.com/warprail/warprail/internal/tool/bench"
)

// A bench.Row takes 500 bytes or more, and its line in a CSV file as few as 12. So a loaded row is
// kept as a record of four strings, each behind its length as a uvarint:
//
//	key      the traits, the unit and the size, which are equal for rows that measure the same thing
//	value    a big-endian float64 without its trailing zero bytes, which sorts as the number does
//	extent   min and max
//	rest     whatever else a plot or a comparison uses
//
// Apart from the value, each string is a list of fields: a tag, a length and a text. Empty fields are
// left out, and numbers are in decimal, so a record is at most about twice as long as its line.

// The tags below tagUnit are indexes into traits.
const (
	tagUnit byte = 128 + iota
	tagBytes
	tagMin
	tagMax
	tagCILow
	tagCIHigh
	tagSamples // each ends with a comma
	tagBaseline
	tagBaselineValue
	tagHardware
	tagSettings
)

// record is the strings of one row.
type record struct{ key, value, extent, rest string }

// cutRecord returns the record with which s starts, and what follows it.
func cutRecord(s string) (r record, after string) {
	r.key, s = cutText(s)
	r.value, s = cutText(s)
	r.extent, s = cutText(s)
	r.rest, s = cutText(s)
	return r, s
}

// sameRun reports whether two records of one measurement have the same figures.
func (rec record) sameRun(s record) bool { return rec.value == s.value && rec.extent == s.extent }

// Row is what plots and comparisons use of a stored row. A figure that the row lacks is 0.
type Row struct {
	Position Position
	TraitKey string // opaque, and equal for rows with equal traits
	Unit     string
	Bytes    int

	Value, Min, Max float64
	CILow, CIHigh   float64
	samples         string

	Baseline      string
	BaselineValue float64

	Hardware string // the CPU and GPU, as far as the row records them
	Settings string // the variables that were set, as NAME=value
}

func appendText[T string | []byte](b []byte, text T) []byte {
	return append(binary.AppendUvarint(b, uint64(len(text))), text...)
}

// cutText is the inverse of appendText.
func cutText(s string) (text, rest string) {
	length, n := uint64(s[0]), 1
	if length >= 0x80 {
		length, n = binary.Uvarint([]byte(s[:min(len(s), binary.MaxVarintLen32)]))
	}
	return s[n:][:length], s[n:][length:]
}

func appendField[T string | []byte](b []byte, tag byte, text T) []byte {
	if len(text) == 0 {
		return b
	}
	return appendText(append(b, tag), text)
}

func appendFigure(b []byte, tag byte, x float64) []byte {
	if x == 0 {
		return b
	}
	var digits [32]byte
	return appendField(b, tag, strconv.AppendFloat(digits[:0], x, 'g', -1, 64))
}

// fields yields the tag and the text of each field in a list.
func fields(list string) iter.Seq2[byte, string] {
	return func(yield func(byte, string) bool) {
		for list != "" {
			text, rest := cutText(list[1:])
			if !yield(list[0], text) {
				return
			}
			list = rest
		}
	}
}

// encoder makes records, and reuses its buffers.
type encoder struct{ record, part, samples []byte }

// encode returns r's record, which is valid until the next call.
func (e *encoder) encode(r *bench.Row) []byte {
	b := appendTraits(e.part[:0], r)
	b = appendField(b, tagUnit, r.Unit)
	b = appendField(b, tagBytes, strconv.Itoa(r.Bytes))
	e.record = appendText(e.record[:0], b)

	b = binary.BigEndian.AppendUint64(b[:0], math.Float64bits(r.Value))
	e.record = appendText(e.record, bytes.TrimRight(b, "\x00"))

	b = appendFigure(b[:0], tagMin, r.Min)
	b = appendFigure(b, tagMax, r.Max)
	e.record = appendText(e.record, b)

	e.samples = e.samples[:0]
	for _, x := range r.Samples {
		e.samples = append(strconv.AppendFloat(e.samples, x, 'g', -1, 64), ',')
	}
	b = appendField(b[:0], tagSamples, e.samples)
	b = appendFigure(b, tagCILow, r.CILow)
	b = appendFigure(b, tagCIHigh, r.CIHigh)
	b = appendField(b, tagBaseline, r.Baseline)
	b = appendFigure(b, tagBaselineValue, r.BaselineValue)
	b = appendField(b, tagHardware, hardwareOf(r))
	b = appendField(b, tagSettings, settingsOf(r))
	e.record, e.part = appendText(e.record, b), b
	return e.record
}

// decode returns the record's row, whose strings point into the record.
func (rec record) decode() (r Row) {
	var value [8]byte
	copy(value[:], rec.value)
	r.Value = math.Float64frombits(binary.BigEndian.Uint64(value[:]))
	for list := rec.key; list != "" && list[0] < tagUnit; {
		_, list = cutText(list[1:])
		r.TraitKey = rec.key[:len(rec.key)-len(list)]
	}
	for _, list := range [...]string{rec.key[len(r.TraitKey):], rec.extent, rec.rest} {
		for tag, text := range fields(list) {
			r.set(tag, text)
		}
	}
	return r
}

func (r *Row) set(tag byte, text string) {
	switch tag {
	case tagUnit:
		r.Unit = text
	case tagBytes:
		r.Bytes, _ = strconv.Atoi(text) // encode wrote it
	case tagMin:
		r.Min = parseFigure(text)
	case tagMax:
		r.Max = parseFigure(text)
	case tagCILow:
		r.CILow = parseFigure(text)
	case tagCIHigh:
		r.CIHigh = parseFigure(text)
	case tagSamples:
		r.samples = text
	case tagBaseline:
		r.Baseline = text
	case tagBaselineValue:
		r.BaselineValue = parseFigure(text)
	case tagHardware:
		r.Hardware = text
	case tagSettings:
		r.Settings = text
	}
}

func parseFigure(text string) float64 {
	x, _ := strconv.ParseFloat(text, 64) // encode wrote it
	return x
}

func (r Row) countSamples() int { return strings.Count(r.samples, ",") }

func (r Row) eachSample(yield func(float64) bool) {
	for text := range strings.SplitSeq(r.samples, ",") {
		if text != "" && !yield(parseFigure(text)) {
			return
		}
	}
}
