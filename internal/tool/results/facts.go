package results

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/warprail/warprail/internal/tool/bench"
)

// These bound what a message lists.
const (
	maxFacts     = 128
	maxTexts     = 64
	maxTextBytes = 1000
)

// textSet holds the first maxTexts, in sorted order, of the texts that it is given.
type textSet struct {
	texts      []string
	incomplete bool // it was given others too
}

// shorten cuts a long text, and ends it with a checksum so that it still differs from others.
func shorten(text string) string {
	if len(text) <= maxTextBytes {
		return text
	}
	return fmt.Sprintf("%s… (CRC %08x)", text[:maxTextBytes], crc32.ChecksumIEEE([]byte(text)))
}

// add ignores an empty text.
func (s *textSet) add(text string) {
	text = shorten(text)
	i, found := slices.BinarySearch(s.texts, text)
	if found || text == "" {
		return
	}
	s.texts = slices.Insert(s.texts, i, strings.Clone(text)) // a CSV cell would keep its whole line
	if len(s.texts) > maxTexts {
		s.texts, s.incomplete = s.texts[:maxTexts], true
	}
}

func (s *textSet) join(separator string) string {
	if s.incomplete {
		return strings.Join(s.texts, separator) + separator + "others"
	}
	return strings.Join(s.texts, separator)
}

// facts is what the rows of a file record about their hosts.
type facts struct {
	values     map[string]*textSet // by name
	incomplete bool                // there were more than maxFacts names
}

func (f *facts) add(r *bench.Row) {
	f.addValue("GPU", r.GPU)
	if h := r.Host; h != nil {
		f.addValue("CPU", h.CPU)
		f.addValue("the number of cores", strconv.Itoa(h.Cores))
		f.addValue("the list of GPUs", strings.Join(h.GPUs, ", "))
		f.addValue("the kernel", h.Kernel)
		for _, named := range []map[string]string{h.Versions, h.Settings} {
			for name, value := range named {
				f.addValue(shorten(name), value)
			}
		}
	}
}

var hardwareFacts = []string{"CPU", "GPU", "the number of cores", "the list of GPUs"}

func (f *facts) addValue(name, value string) {
	if value == "" {
		return
	}
	if f.values[name] == nil {
		if len(f.values) >= maxFacts && !slices.Contains(hardwareFacts, name) {
			f.incomplete = true
			return
		}
		if f.values == nil {
			f.values = map[string]*textSet{}
		}
		f.values[name] = new(textSet)
	}
	f.values[name].add(value)
}

// joined gives each fact in words. Where the rows disagree, it lists their values.
func (f *facts) joined() map[string]string {
	joined := map[string]string{}
	for name, values := range f.values {
		joined[name] = values.join(" or ")
	}
	return joined
}

// compareHosts warns of other hardware, and notes other software and settings.
func (c *Comparison) compareHosts(a, b facts) {
	before, after := a.joined(), b.joined()
	hosts := before["CPU"] != "" && after["CPU"] != ""
	for i, f := range []map[string]string{before, after} {
		if f["CPU"] == "" {
			c.notes = append(c.notes, c.names[i]+" does not record its CPU, versions or settings")
		}
	}
	for i, f := range []facts{a, b} {
		if f.incomplete {
			c.notes = append(c.notes, fmt.Sprintf("%s records over %d kinds of versions and settings, and the rest are not compared", c.names[i], maxFacts))
		}
	}
	names := maps.Clone(before)
	maps.Copy(names, after)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		x, y := before[name], after[name]
		unknown := (x == "" && a.incomplete) || (y == "" && b.incomplete)
		if unknown || (x == y && !a.values[name].incomplete) || ((x == "" || y == "") && (!hosts || name == "GPU")) {
			continue
		}
		text := Printable(fmt.Sprintf("%s is %s in %s, and %s in %s", name, cmp.Or(x, "absent"), c.names[0], cmp.Or(y, "absent"), c.names[1]))
		if slices.Contains(hardwareFacts, name) {
			c.Warnings = append(c.Warnings, "the hardware differs: "+text)
		} else {
			c.notes = append(c.notes, text)
		}
	}
}
