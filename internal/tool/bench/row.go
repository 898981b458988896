package bench

// formatVersion changes only if a field of Row goes, or changes its meaning.
const formatVersion = 1

// Row is one result. Its JSON form is public, and docs/benchmarks.md defines each field.
// It has so many fields because it is one flat record of a released format, with a CSV column for each.
type Row struct {
	Version   int    `json:"version"`
	Bench     string `json:"bench"`
	Test      string `json:"test"`
	Initiator string `json:"initiator"`
	Transport string `json:"transport"`
	Path      string `json:"path"`
	Memory    string `json:"memory"`
	PEs       int    `json:"pes"`
	Rails     int    `json:"rails,omitempty"`
	Policy    string `json:"policy,omitempty"`
	Bytes     int    `json:"bytes"`
	Window    int    `json:"window,omitempty"`
	Grid      string `json:"grid,omitempty"`
	Pattern   string `json:"pattern,omitempty"`
	Slots     int    `json:"slots,omitempty"`
	Queue     string `json:"queue,omitempty"`
	GPU       string `json:"gpu,omitempty"`
	Count     int    `json:"count"`
	Repeats   int    `json:"repeats"`

	Value float64 `json:"value"`
	Unit  string  `json:"unit"`
	Min   float64 `json:"min"`
	Max   float64 `json:"max"`

	// Stored rows may lack these.
	Samples []float64 `json:"samples,omitempty"` // each repeat's figure, in the order measured
	CILow   float64   `json:"ci_low,omitempty"`  // the 95% interval of Value; none from one repeat
	CIHigh  float64   `json:"ci_high,omitempty"`
	P50     float64   `json:"p50,omitempty"`    // the median of single operations, where each is timed
	P99     float64   `json:"p99,omitempty"`    // the slow end: 99% are this good or better
	P99Of   string    `json:"p99_of,omitempty"` // "operations" or "repeats"

	Collections int `json:"collections,omitempty"` // of Go's garbage, during the repeats of under-gc

	Baseline      string  `json:"baseline"`
	BaselineValue float64 `json:"baseline_value"`
	BaselineParts []Part  `json:"baseline_parts,omitempty"`
	Ratio         float64 `json:"ratio"`
	Verified      bool    `json:"verified"`

	Link    float64  `json:"link,omitempty"` // the speed of a PE's rails together, in GB/s, where it is known
	Threads *Threads `json:"threads,omitempty"`
	Host    *Host    `json:"host,omitempty"`

	*Collective
	*Layer

	Interface string `json:"interface,omitempty"` // of bench versus all; last, so that no CSV column moves
}

// Threads says where a row's threads ran. The lists are by rank, with -1 for one that was not pinned.
type Threads struct {
	Callers   []int  `json:"caller_cpus"`
	Proxies   int    `json:"proxies"` // proxy threads in each PE
	ProxyCPUs []int  `json:"proxy_cpus,omitempty"`
	Unpinned  string `json:"unpinned,omitempty"` // why a caller was not pinned
}

// Host describes rank 0's machine and software.
type Host struct {
	CPU      string            `json:"cpu"`
	Cores    int               `json:"cores"` // logical CPUs that the process may use
	Kernel   string            `json:"kernel"`
	GPUs     []string          `json:"gpus,omitempty"`
	Versions map[string]string `json:"versions"`           // of warprail, go, and each library that is there
	Settings map[string]string `json:"settings,omitempty"` // the variables that are set, but not the job's
}

// Part is one term of a baseline that is a sum.
type Part struct {
	Name  string  `json:"name"`
	Times int     `json:"times"`
	Value float64 `json:"value"`
}

// with fills in a row's figures.
func (r Row) with(u unit, ours sample, baseline string, theirs sample) Row {
	r = r.withOurs(u, ours)
	r.Baseline, r.BaselineValue = baseline, theirs.median(u)
	return r
}

// withOurs fills in the figures that are not the baseline's.
func (r Row) withOurs(u unit, ours sample) Row {
	figures := ours.sorted(u)
	r.Count, r.Unit = ours.count, u.name
	r.Value, r.Min, r.Max = ours.median(u), figures[0], figures[len(figures)-1]
	r.Samples, r.P99, r.P99Of = ours.figures(u), ours.p99(u), "repeats"
	if len(figures) > 1 {
		r.CILow, r.CIHigh = interval(figures)
	}
	return r
}

// completed fills in what a row lacks once it has its figures and its data has been verified.
func (r Row) completed(bench string, repeats int, host *Host) Row {
	r.Version, r.Bench, r.Repeats = formatVersion, bench, repeats
	r.Verified, r.Host = true, host
	if r.BaselineValue != 0 {
		r.Ratio = r.Value / r.BaselineValue
	}
	return r
}
