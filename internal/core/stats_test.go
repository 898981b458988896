package core

import "testing"

func TestMeterSurvivesItsSpills(t *testing.T) {
	var m meter
	m.both.Store((1<<23 - 2) * (1<<16 - 1) << 24)
	m.both.Add(1<<23 - 2)
	for range 5 {
		m.add(1, 1<<16-1)
	}
	var count, bytes uint64
	m.addTo(&count, &bytes)
	if count != 1<<23+3 || bytes != count*(1<<16-1) {
		t.Fatalf("%d operations of %d bytes", count, bytes)
	}
}
