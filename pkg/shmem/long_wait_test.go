package shmem

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func TestLongWaitIsReportedEachTimeItDoubles(t *testing.T) {
	var s stalls
	var reported []int
	for minute := 1; minute <= 100; minute++ {
		if reported != nil { // the last report becomes a minute older
			s.due.Add(-int64(time.Minute))
		}
		if s.dueFor(time.Duration(minute)*time.Minute, 10*time.Minute) && s.begin() {
			reported = append(reported, minute)
		}
	}
	if !slices.Equal(reported, []int{10, 20, 40, 80}) {
		t.Errorf("there were reports at the minutes %v", reported)
	}
}

func TestConcurrentKernelWaitIsTheLongestWait(t *testing.T) {
	kernelEach(t, func(t *testing.T, m *kernelMachine) {
		m.run(t, 1, m.cfg, func(pe *PE) {
			words := kernelPair[uint64](t, pe, 1)
			expect(pe.engine.LongestWait() == 0, "a wait was found before there was one")
			script := m.play(pe, m.widest(), []kernelStep{kernelWaitFor(kernelAddress(words[Host], 0), 1)})
			eventually(func() string { return fmt.Sprint("seen: ", pe.engine.LongestWait() > 50*time.Millisecond) }, "seen: true")
			check(words[Host].P(0, 0, 1))
			script.verify()
			expect(pe.engine.LongestWait() == 0, "a wait was found after it had ended")
		})
	})
}
