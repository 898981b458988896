package config

import (
	"fmt"
	"math"
	"slices"
	"strings"
)

// NICList says which RDMA ports may be used. The zero NICList allows all.
type NICList struct {
	excludes bool // the entries are those to leave out
	whole    bool // their names are no prefixes
	entries  []nicEntry
}

type nicEntry struct {
	name string
	port int // zero for any
}

// ParseNICList reads all, or a list in the syntax of NCCL_IB_HCA: prefixes of device names between commas, each
// with an optional :port. A leading ^ inverts the list, and then = asks for whole names. An entry may repeat those
// marks. Fields after the port, such as NCCL's rail and plane, are ignored.
func ParseNICList(s string) (NICList, error) {
	if word := fold(s); word == "all" || word == "auto" {
		return NICList{}, nil
	}
	var l NICList
	text := strings.TrimSpace(s)
	text, l.excludes = strings.CutPrefix(text, "^")
	text, l.whole = strings.CutPrefix(strings.TrimSpace(text), "=")
	for item := range strings.SplitSeq(text, ",") {
		item = strings.TrimSpace(item)
		if item == "" {
			continue
		}
		entry, ok := l.parseEntry(item)
		if !ok {
			return NICList{}, fmt.Errorf("bad NIC %.80q: want a list such as mlx5, =mlx5_0:1,mlx5_1:1 or ^mlx5_2, with ^ and = at its start", item)
		}
		l.entries = append(l.entries, entry)
	}
	return l, nil
}

func (l NICList) parseEntry(item string) (entry nicEntry, ok bool) {
	if l.excludes {
		item = strings.TrimPrefix(item, "^")
	}
	if l.whole {
		item = strings.TrimPrefix(item, "=")
	}
	name, fields, _ := strings.Cut(item, ":")
	port, _, _ := strings.Cut(fields, ":")
	entry.name = strings.TrimSpace(name)
	var err error
	if port = strings.TrimSpace(port); port != "" {
		entry.port, err = parseInt(port, 1, math.MaxUint8)
	}
	return entry, err == nil && IsDevice(entry.name)
}

// Allows reports whether a port of a device may be used.
func (l NICList) Allows(device string, port int) bool {
	listed := slices.ContainsFunc(l.entries, func(e nicEntry) bool {
		named := device == e.name || !l.whole && strings.HasPrefix(device, e.name)
		return named && (e.port == 0 || e.port == port)
	})
	return len(l.entries) == 0 || listed != l.excludes
}
