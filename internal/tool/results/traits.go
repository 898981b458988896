package results

import (
	"maps"
	"slices"
	"strings"
	"unicode"

	"github.com/warprail/warprail/internal/tool/bench"
)

// traits are the fields that say what was measured, apart from the size and the unit.
var traits = []struct{ field, format string }{
	{"bench", "%s"}, {"test", "%s"}, {"transport", "%s"}, {"path", "%s"}, {"initiator", "%s-initiated"},
	{"interface", "%s interface"}, {"memory", "%s memory"}, {"pes", "%s PEs"}, {"rails", "%s rails"}, {"policy", "policy %s"},
	{"window", "window %s"}, {"grid", "grid %s"}, {"pattern", "%s"}, {"queue", "%s queue"}, {"slots", "%s slots"},
	{"buffers", "%s buffers"}, {"tokens", "%s tokens"}, {"hidden", "hidden %s"}, {"experts", "%s experts"},
	{"top_k", "top %s"}, {"format", "%s"}, {"sms", "%s SMs"},
}

// Trait is one fact about a row, in words such as "2 rails". Words is empty if the row lacks the field.
type Trait struct{ Field, Words string }

// Traits says what r measured, apart from its size and unit. All rows give the same fields, in the same order.
func (r Row) Traits() []Trait {
	all := make([]Trait, len(traits))
	for i, t := range traits {
		all[i].Field = t.field
	}
	for i, text := range fields(r.TraitKey) {
		before, after, _ := strings.Cut(traits[i].format, "%s")
		if text == "1" {
			after = strings.TrimSuffix(after, "s")
		}
		all[i].Words = before + text + after
	}
	return all
}

// Trait returns the text of one of the fields that say what was measured. It is empty if r lacks it.
func (r Row) Trait(field string) string {
	for i, text := range fields(r.TraitKey) {
		if traits[i].field == field {
			return text
		}
	}
	return ""
}

var traitColumns = func() (all []*column) {
	for _, t := range traits {
		all = append(all, columnNamed[t.field])
	}
	return all
}()

// appendTraits appends the traits that r has, each as a field whose tag is its index in traits.
func appendTraits(b []byte, r *bench.Row) []byte {
	for i, c := range traitColumns {
		if text, _ := c.text(r); text != "0" && text != "none" { // only a figure can fail to encode
			b = appendField(b, byte(i), text)
		}
	}
	return b
}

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

// hardwareOf names the CPU and GPU that r was measured on, as far as it records them.
func hardwareOf(r *bench.Row) string {
	parts := []string{r.GPU}
	if r.Host != nil {
		parts = []string{r.Host.CPU, r.GPU}
	}
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), ", ")
}

// settingsOf lists the variables that were set for r, as NAME=value.
func settingsOf(r *bench.Row) string {
	if r.Host == nil {
		return ""
	}
	var pairs []string
	for _, name := range slices.Sorted(maps.Keys(r.Host.Settings)) {
		pairs = append(pairs, name+"="+r.Host.Settings[name])
	}
	return strings.Join(pairs, " ")
}
