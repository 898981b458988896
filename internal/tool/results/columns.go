package results

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/warprail/warprail/internal/tool/bench"
)

// column is one field of a row under its JSON name. A field of a nested object is host.cpu.
type column struct {
	name     string
	index    []int
	optional bool // a zero is left out
}

var columns = columnsOf(reflect.TypeFor[bench.Row](), "", nil)

var columnNamed = func() map[string]*column {
	named := map[string]*column{}
	for i, c := range columns {
		named[c.name] = &columns[i]
	}
	return named
}()

func columnsOf(t reflect.Type, prefix string, index []int) (all []column) {
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		at, inner := slices.Concat(index, field.Index), field.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
		}
		switch {
		case !field.IsExported() || name == "-":
		case inner.Kind() != reflect.Struct:
			all = append(all, column{prefix + name, at, options != ""})
		case field.Anonymous && name == "":
			all = append(all, columnsOf(inner, prefix, at)...)
		default:
			all = append(all, columnsOf(inner, prefix+name+".", at)...)
		}
	}
	return all
}

// text returns r's field as it is, or as JSON if it is not a string. It is empty if r has none.
func (c column) text(r *bench.Row) (string, error) {
	v := reflect.ValueOf(r)
	for _, i := range c.index {
		v = reflect.Indirect(v)
		if !v.IsValid() { // a nil pointer on the way
			return "", nil
		}
		v = v.Field(i)
	}
	switch kind := v.Kind(); {
	case kind == reflect.String:
		return v.String(), nil
	case c.optional && v.IsZero(), (kind == reflect.Slice || kind == reflect.Map) && v.Len() == 0:
		return "", nil
	case kind == reflect.Int:
		return strconv.FormatInt(v.Int(), 10), nil
	}
	text, err := json.Marshal(v.Interface())
	return string(text), err
}

// cell is text, made safe for a spreadsheet.
func (c column) cell(r *bench.Row) (string, error) {
	text, err := c.text(r)
	if text == "" || reflect.ValueOf(r).Elem().FieldByIndex(c.index).Kind() != reflect.String {
		return strings.ReplaceAll(text, ";", `\u003b`), err
	}
	return guard(text), nil
}

var zeroFraction = regexp.MustCompile(`\.00?$`) // a spreadsheet may save 8 as 8.0

// set is the inverse of cell.
func (c column) set(r *bench.Row, cell string) error {
	cell = strings.TrimSpace(cell)
	if cell == "" {
		return nil
	}
	v := reflect.ValueOf(r).Elem()
	for _, i := range c.index {
		if v.Kind() == reflect.Pointer {
			if v.IsNil() {
				v.Set(reflect.New(v.Type().Elem()))
			}
			v = v.Elem()
		}
		v = v.Field(i)
	}
	var err error
	switch v.Kind() {
	case reflect.String:
		v.SetString(unguard(cell))
	case reflect.Bool:
		var b bool
		b, err = strconv.ParseBool(cell)
		v.SetBool(b)
	case reflect.Int:
		var n int64
		n, err = strconv.ParseInt(cell, 10, 64)
		if err != nil {
			n, err = strconv.ParseInt(zeroFraction.ReplaceAllString(cell, ""), 10, 64)
		}
		v.SetInt(n)
	case reflect.Float64:
		var x float64
		x, err = strconv.ParseFloat(cell, 64)
		if math.IsNaN(x) || math.IsInf(x, 0) {
			err = strconv.ErrRange
		}
		v.SetFloat(x)
	default:
		err = json.Unmarshal([]byte(cell), v.Addr().Interface())
	}
	if err != nil {
		return fmt.Errorf("%s is %.40q, want %s", c.name, cell, describe(v.Type()))
	}
	return nil
}

func describe(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "text"
	case reflect.Bool:
		return "true or false"
	case reflect.Int:
		return "a whole number such as 4096"
	case reflect.Float64:
		return "a number such as 1.5"
	case reflect.Slice:
		return "a JSON list"
	}
	return "a JSON object"
}

var (
	formula = regexp.MustCompile(`^[-=+@'－＝＋＠]`)
	// Where the list separator is a semicolon, a spreadsheet starts a cell after each.
	innerFormula = regexp.MustCompile(`;[\s"]*[-=+@－＝＋＠]`)
)

// guard puts an apostrophe before text that a spreadsheet would evaluate. Text that CSV or a
// spreadsheet would alter or split is also quoted and escaped, so a row is always one line.
func guard(text string) string {
	switch {
	case text != strings.TrimSpace(text), strings.ContainsFunc(text, unicode.IsControl), !utf8.ValidString(text), innerFormula.MatchString(text):
		return "'" + strings.ReplaceAll(strconv.Quote(text), ";", `\u003b`)
	case formula.MatchString(text):
		return "'" + text
	}
	return text
}

func unguard(cell string) string {
	text, guarded := strings.CutPrefix(cell, "'")
	if guarded && strings.HasPrefix(text, `"`) {
		if plain, err := strconv.Unquote(text); err == nil {
			return plain
		}
	}
	return text
}
