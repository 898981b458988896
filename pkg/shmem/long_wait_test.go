package shmem

import (
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"
)

func TestLongWaitIsReportedEachTimeItDoubles(t *testing.T) {
	var log journal
	cfg := small()
	cfg.Logger = slog.New(slog.NewTextHandler(&log, nil))
	run(t, 1, cfg, func(pe *PE) {
		var reported []int
		for minute := 1; minute <= 100; minute++ {
			if pe.stalls.due.Load() != 0 { // the last report becomes a minute older
				pe.stalls.due.Add(-int64(time.Minute))
			}
			pe.reportLongWait(time.Duration(minute)*time.Minute, 10*time.Minute)
			if strings.Contains(log.String(), fmt.Sprintf("a wait has lasted %v,", time.Duration(minute)*time.Minute)) {
				reported = append(reported, minute)
			}
		}
		expect(slices.Equal(reported, []int{10, 20, 40, 80}), "there were reports at the minutes %v", reported)
	})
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
