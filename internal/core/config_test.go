package core

import (
	"testing"
	"time"
)

func TestFailureSettings(t *testing.T) {
	t.Setenv("WARPRAIL_PEER_TIMEOUT", "Off")
	t.Setenv("WARPRAIL_REPORT_SIGNAL", "none")
	resolve := func(c Config) *plan {
		p, err := newPlan(t.Context(), c, Options{})
		if err != nil {
			t.Fatal(err)
		}
		return p
	}
	if p := resolve(Config{}); p.PeerTimeout != 0 || p.reportSignal != nil {
		t.Errorf("the environment gave %v and %v", p.PeerTimeout, p.reportSignal)
	}
	if p := resolve(Config{PeerTimeout: time.Second, ReportSignal: "usr1"}); p.PeerTimeout != time.Second || p.reportSignal == nil {
		t.Errorf("the fields gave %v and %v", p.PeerTimeout, p.reportSignal)
	}
}
