package results

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/warprail/warprail/internal/bench"
	"github.com/warprail/warprail/internal/settings"
)

// traits are the fields that say what was measured, apart from the size and the unit.
var traits = []struct{ field, format string }{
	{"bench", "%s"}, {"test", "%s"}, {"transport", "%s"}, {"path", "%s"}, {"initiator", "%s-initiated"},
	{"memory", "%s memory"}, {"pes", "%s PEs"}, {"rails", "%s rails"}, {"policy", "policy %s"},
	{"window", "window %s"}, {"grid", "grid %s"}, {"pattern", "%s"}, {"queue", "%s queue"}, {"slots", "%s slots"},
	{"buffers", "%s buffers"}, {"tokens", "%s tokens"}, {"hidden", "hidden %s"}, {"experts", "%s experts"},
	{"top_k", "top %s"}, {"format", "%s"}, {"sms", "%s SMs"},
}

// Trait is one fact about a row, in words such as "2 rails". Words is empty if the row lacks the field.
type Trait struct{ Field, Words string }

// Traits says what r measured, apart from its size and unit. All rows give the same fields, in the same order.
func Traits(r bench.Row) []Trait {
	all := make([]Trait, len(traits))
	for i, t := range traits {
		all[i].Field = t.field
		switch text := field(r, t.field); {
		case text == "1" && strings.HasSuffix(t.format, "s"):
			all[i].Words = fmt.Sprintf(strings.TrimSuffix(t.format, "s"), text)
		case text != "" && text != "0" && text != "none":
			all[i].Words = fmt.Sprintf(t.format, text)
		}
	}
	return all
}

func field(r bench.Row, name string) string {
	text, _ := columnNamed[name].text(&r) // only a figure can fail to encode
	return text
}

// key is equal for rows that measure the same thing.
func key(r bench.Row) string { return fmt.Sprintf("%q %d %q", Traits(r), r.Bytes, r.Unit) }

// Words joins what the traits say, for printing.
func Words(traits []Trait) string {
	var words []string
	for _, t := range traits {
		if t.Words != "" {
			words = append(words, t.Words)
		}
	}
	return Printable(strings.Join(slices.Compact(words), ", "))
}

// Split returns the traits that all lists share, and what is left of each. The lists have the same fields.
func Split(lists [][]Trait) (common []Trait, own [][]Trait) {
	own = make([][]Trait, len(lists))
	for i, t := range lists[0] {
		if !slices.ContainsFunc(lists, func(l []Trait) bool { return l[i] != t }) {
			common = append(common, t)
			continue
		}
		for j, l := range lists {
			own[j] = append(own[j], l[i])
		}
	}
	return common, own
}

// Printable replaces what a terminal would obey, or XML cannot hold.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case !unicode.IsGraphic(r):
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// Hardware names the CPU and GPU that r was measured on, as far as it records them.
func Hardware(r bench.Row) string {
	parts := []string{r.GPU}
	if r.Host != nil {
		parts = []string{r.Host.CPU, r.GPU}
	}
	return Printable(strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ", "))
}

// Settings lists the variables that were set for r, as NAME=value.
func Settings(r bench.Row) string {
	if r.Host == nil {
		return ""
	}
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(r.Host.Settings)) {
		pairs = append(pairs, name+"="+r.Host.Settings[name])
	}
	return Printable(strings.Join(pairs, " "))
}

// Filter chooses rows. It maps a field's name to a list such as "put,get", of which a row must have one.
type Filter map[string]string

// Apply returns the files with only the chosen rows. It is an error if none has any.
func (f Filter) Apply(files []File) ([]File, error) {
	files = slices.Clone(files)
	for _, c := range columns {
		list, ok := f[c.name]
		if !ok {
			continue
		}
		wanted := strings.FieldsFunc(strings.ToLower(list), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		valueOf := func(r bench.Row) string { return field(r, c.name) }
		if c.name == "bytes" {
			valueOf = func(r bench.Row) string { return settings.FormatSize(uint64(r.Bytes)) }
			wanted = nil
			for text := range strings.SplitSeq(list, ",") {
				size, err := settings.ParseSize(text)
				if err != nil {
					return nil, err
				}
				wanted = append(wanted, strings.ToLower(settings.FormatSize(size)))
			}
		}
		found, left := map[string]bool{}, 0
		for i := range files {
			files[i].Rows = slices.DeleteFunc(slices.Clone(files[i].Rows), func(r bench.Row) bool {
				value := valueOf(r)
				found[value] = true
				return !slices.Contains(wanted, strings.ToLower(value))
			})
			left += len(files[i].Rows)
		}
		if left == 0 {
			delete(found, "")
			have := Printable(strings.Join(slices.Sorted(maps.Keys(found)), ", "))
			return nil, fmt.Errorf("no row has %s %q; the rows to choose from have %s", c.name, list, cmp.Or(have, "none"))
		}
	}
	return files, nil
}
