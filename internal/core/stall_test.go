package core

import (
	"slices"
	"testing"
	"time"
)

func TestLongWaitIsReportedEachTimeItDoubles(t *testing.T) {
	var s Reporter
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
