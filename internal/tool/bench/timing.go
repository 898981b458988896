package bench

// Timing is a measurement that a program made in processes of its own, on data that it verified.
type Timing struct {
	Count   int       // calls in a repeat
	Seconds []float64 // of each repeat
}

func (t Timing) sample() sample {
	s := sample{count: t.Count}
	for _, elapsed := range t.Seconds {
		s.each = append(s.each, elapsed/float64(t.Count))
	}
	return s
}

// Microseconds is the median time of a call. It is 0 for the zero Timing.
func (t Timing) Microseconds() float64 {
	if len(t.Seconds) == 0 {
		return 0
	}
	return t.sample().median(microseconds)
}

// Timed completes a row that says what was measured, with the time of a call. A row that has no
// baseline takes an empty name and the zero Timing.
func (r Row) Timed(ours Timing, baseline string, theirs Timing, host *Host) Row {
	r = r.withOurs(microseconds, ours.sample())
	r.Baseline, r.BaselineValue = baseline, theirs.Microseconds()
	if r.Collective != nil {
		algbw := ours.sample().median(gigabytes(r.Bytes))
		r.Collective = &Collective{Buffers: r.Buffers, Time: r.Value, AlgBW: algbw, BusBW: algbw * busFactor(r.Test, r.PEs)}
	}
	return r.completed(r.Bench, len(ours.Seconds), host)
}
