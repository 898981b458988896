package results

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/tool/bench"
)

// Filter chooses rows. It maps a field's name to a list such as "put,get", of which a row must have one.
type Filter map[string]string

// condition is a filter's entry for one field, and what it has seen of the rows that reached it.
type condition struct {
	column *column
	list   string
	wanted []string // in lower case
	found  textSet
	met    bool
}

// conditions are applied in order, each to the rows that those before it have chosen.
type conditions []*condition

func (f Filter) conditions() (all conditions, err error) {
	for i, c := range columns {
		list, ok := f[c.name]
		if !ok {
			continue
		}
		wanted := strings.FieldsFunc(strings.ToLower(list), func(r rune) bool { return r == ',' || unicode.IsSpace(r) })
		if c.name == "bytes" {
			wanted = nil
			for text := range strings.SplitSeq(list, ",") {
				size, err := config.ParseSize(text)
				if err != nil {
					return nil, err
				}
				wanted = append(wanted, strings.ToLower(config.FormatSize(size)))
			}
		}
		all = append(all, &condition{column: &columns[i], list: list, wanted: wanted})
	}
	return all, nil
}

func (all conditions) choose(r *bench.Row) bool {
	for _, c := range all {
		value, _ := c.column.text(r) // only a figure can fail to encode
		if c.column.name == "bytes" {
			value = config.FormatSize(uint64(r.Bytes))
		}
		if !slices.Contains(c.wanted, strings.ToLower(value)) {
			c.found.add(value)
			return false
		}
		c.met = true
	}
	return true
}

// unmet returns an error for the first condition that no row has met.
func (all conditions) unmet() error {
	for _, c := range all {
		if !c.met {
			have := Printable(c.found.join(", "))
			return fmt.Errorf("no row has %s %q; the rows to choose from have %s", c.column.name, c.list, cmp.Or(have, "none"))
		}
	}
	return nil
}
