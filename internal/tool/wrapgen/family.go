package main

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
)

// variables gives the text of each $NAME, which may use other variables. IF is special: it is the
// preprocessor's condition for the wrappers that are made with it.
type variables map[string]string

// axis is one way in which a call varies, such as its type or its scope, with a row for each variant.
type axis []variables

// with returns the axis with further variables in every row.
func (a axis) with(more variables) (rows axis) {
	for _, row := range a {
		row = maps.Clone(row)
		maps.Copy(row, more)
		rows = append(rows, row)
	}
	return rows
}

// family is a set of wrappers: each of its definitions, for each combination of one row of every axis.
type family struct {
	title string
	axes  []axis
	// definitions is C text with variables. A definition starts in the first column, and its further
	// lines are indented.
	definitions string
}

// wrapper is one generated function.
type wrapper struct {
	result, name, parameters, body string // result includes any specifiers
	condition                      string // for the preprocessor, or empty
	variables                      variables
	pattern                        string // the definition from which it was made
}

func (w wrapper) prototype() string { return fmt.Sprintf("%s %s(%s)", w.result, w.name, w.parameters) }

func (w wrapper) definition() string { return fmt.Sprintf("%s { %s }", w.prototype(), w.body) }

var (
	continuation = regexp.MustCompile(`\(?\n +`)
	definition   = regexp.MustCompile(`^([^(]+) (\w+)\((.*?)\) \{ (.*) \}$`)
)

// wrappers expands the family. Those with one condition come together.
func (f family) wrappers() (all []wrapper) {
	joined := continuation.ReplaceAllStringFunc(f.definitions, func(gap string) string {
		if gap[0] == '(' {
			return "("
		}
		return " "
	})
	patterns := strings.Split(strings.TrimSpace(strings.ReplaceAll(joined, "\n}", " }")), "\n")
	for _, v := range combinations(f.axes) {
		for _, pattern := range patterns {
			all = append(all, v.wrapper(pattern))
		}
	}
	slices.SortStableFunc(all, func(a, b wrapper) int { return strings.Compare(a.condition, b.condition) })
	return all
}

// combinations merges one row of each axis, in every way. The first axis varies slowest.
func combinations(axes []axis) (all []variables) {
	if len(axes) == 0 {
		return []variables{{}}
	}
	for _, row := range axes[0] {
		for _, merged := range combinations(axes[1:]) {
			other := merged["IF"]
			maps.Copy(merged, row)
			if other != "" && row["IF"] != "" {
				merged["IF"] += " && " + other
			}
			all = append(all, merged)
		}
	}
	return all
}

func (v variables) wrapper(pattern string) wrapper {
	text := strings.Join(strings.Fields(v.expand(pattern)), " ") // an empty variable leaves two spaces
	parts := definition.FindStringSubmatch(text)
	if parts == nil {
		panic("not a function's definition: " + text)
	}
	return wrapper{parts[1], parts[2], parts[3], parts[4], v["IF"], v, pattern}
}

func (v variables) expand(text string) string {
	return os.Expand(text, func(name string) string {
		value, ok := v[name]
		if !ok {
			panic(fmt.Sprintf("no axis sets $%s in: %s", name, text))
		}
		return v.expand(value)
	})
}

// render gives each family's title, and then the line that format makes of each of its wrappers, under
// the wrapper's condition. An empty line is left out.
func render(families []family, format func(wrapper) string) string {
	var text strings.Builder
	for _, f := range families {
		var lines []string
		open := "" // the condition in force
		for _, w := range f.wrappers() {
			if w.condition != open {
				if open != "" {
					lines = append(lines, "#endif")
				}
				lines, open = append(lines, "#if "+w.condition), w.condition
			}
			if line := format(w); line != "" {
				lines = append(lines, line)
			}
		}
		if open != "" {
			lines = append(lines, "#endif")
		}
		if len(lines) > 0 {
			fmt.Fprintf(&text, "\n/* %s */\n%s\n", f.title, strings.Join(lines, "\n"))
		}
	}
	return text.String()
}
