package bench

import (
	"errors"
	"strings"
	"testing"
)

func TestStreamRefusesWhatItCannotRun(t *testing.T) {
	for want, o := range map[string]Options{"multiple of 8": {Sizes: "12"}, "leave out --initiator": {Initiator: "host"}} {
		if _, err := collect(t.Context(), "stream", o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}

func TestGPUStream(t *testing.T) {
	needGPU(t)
	needFabric(t)
	for _, memory := range []string{"host", "device"} {
		o := Options{Transport: "ipc,fabric:tcp", Memory: memory, Rails: "1", Sizes: "4K", Count: 5, Repeats: 1}
		if rows, err := collect(t.Context(), "stream", o); err != nil || len(rows) != 8 {
			t.Fatalf("%d rows, error %v", len(rows), err)
		}
		o.skew = 1
		if _, err := collect(t.Context(), "stream", o); !errors.Is(err, errCorrupt) {
			t.Errorf("wrong data gave error %v", err)
		}
	}
}
