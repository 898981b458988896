package info

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestQueuesGroupGPUsThatFareAlike(t *testing.T) {
	lines := func(gpus ...GPU) (text []string) {
		var p page
		Report{Queues: queues(gpus, func(ordinal int, placement string) error {
			if placement == "gdrcopy" && ordinal != 1 {
				return errors.New("no room")
			}
			return nil
		})}.writeQueues(&p)
		for line := range strings.Lines(strings.TrimPrefix(p.String(), "\nQueues\n")) {
			text = append(text, strings.Join(strings.Fields(line), " "))
		}
		return text
	}
	want := []string{
		"pinned GPU 0-2: available", "managed GPU 0-2: available",
		"gdrcopy GPU 0,2: unavailable: no room", "gdrcopy GPU 1: available",
	}
	if got := lines(GPU{Ordinal: 0}, GPU{Ordinal: 1}, GPU{Ordinal: 2}); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if got := lines(); len(got) != 3 || got[1] != "managed unavailable: there is no GPU" {
		t.Errorf("without a GPU, got %q", got)
	}
}
