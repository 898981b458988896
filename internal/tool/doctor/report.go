package doctor

import (
	"cmp"
	"slices"
)

// Severity says how much a finding matters. Only a failure makes the job unhealthy.
type Severity string

// The severities, from the least.
const (
	OK      Severity = "ok"
	Note    Severity = "note"
	Warning Severity = "warning"
	Failure Severity = "failure"
)

var severities = []Severity{OK, Note, Warning, Failure}

// Report is the outcome for a whole job. Its JSON form is public.
type Report struct {
	Healthy   bool      `json:"healthy"`
	PEs       int       `json:"pes"`
	Hosts     []string  `json:"hosts"`               // by rank; empty for a PE that never answered
	Initiator string    `json:"initiator,omitempty"` // "kernel" or "host"; empty if no put was tried
	Bytes     int       `json:"bytes"`               // in each put
	Findings  []Finding `json:"findings"`
	Pairs     []Pair    `json:"pairs"`
}

// Finding is the outcome of one check, on all the PEs where it came out alike.
type Finding struct {
	Severity Severity `json:"severity"`
	Check    string   `json:"check"`
	Text     string   `json:"text"`
	Remedy   string   `json:"remedy,omitempty"` // for all but OK
	Hosts    []string `json:"hosts,omitempty"`
	Ranks    []int    `json:"ranks,omitempty"` // none if it concerns whole hosts, or the job
}

// Pair is the puts from one PE to another.
type Pair struct {
	From int `json:"from"`
	To   int `json:"to"`
	Kind
	Speed    float64 `json:"gb_per_s"` // of the fastest put
	Verified bool    `json:"verified"`
	Slow     bool    `json:"slow,omitempty"`
	Error    string  `json:"error,omitempty"`
}

// Kind is a kind of path. Only pairs of one kind are compared.
type Kind struct {
	Transport string `json:"transport"`
	Path      string `json:"path"`
	Span      string `json:"span"`
}

// The values of Kind.Span.
const (
	spanGPU     = "one GPU"
	spanHost    = "one host"
	spanNetwork = "two hosts"
)

// String gives the form "ipc, mapped, one host".
func (k Kind) String() string { return k.Transport + ", " + k.Path + ", " + k.Span }

func finding(severity Severity, check, text, remedy string) Finding {
	return Finding{Severity: severity, Check: check, Text: text, Remedy: remedy}
}

// setFindings merges the findings that differ only in where they were made, puts the worst last, and
// sets Healthy.
func (r *Report) setFindings(findings []Finding) {
	type key struct{ check, text, remedy string }
	index := map[key]int{}
	r.Findings, r.Healthy = []Finding{}, true
	for _, f := range findings {
		k := key{f.Check, f.Text, f.Remedy}
		i, seen := index[k]
		if !seen {
			i, index[k] = len(r.Findings), len(r.Findings)
			r.Findings = append(r.Findings, finding(f.Severity, f.Check, f.Text, f.Remedy))
		}
		merged := &r.Findings[i]
		merged.Hosts, merged.Ranks = append(merged.Hosts, f.Hosts...), append(merged.Ranks, f.Ranks...)
		r.Healthy = r.Healthy && f.Severity != Failure
	}
	for i := range r.Findings {
		f := &r.Findings[i]
		f.Hosts, f.Ranks = distinct(f.Hosts), distinct(f.Ranks)
	}
	slices.SortStableFunc(r.Findings, func(a, b Finding) int {
		return slices.Index(severities, a.Severity) - slices.Index(severities, b.Severity)
	})
}

func distinct[T cmp.Ordered](values []T) []T {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}

// failedReport is the report of a job that could not be formed.
func failedReport(pes int, findings ...Finding) *Report {
	r := &Report{PEs: pes, Hosts: []string{}, Pairs: []Pair{}}
	r.setFindings(findings)
	return r
}
