package main

import (
	"encoding/json"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/info"
)

func TestInfoOnABareHost(t *testing.T) {
	missing := filepath.Join(t.TempDir(), "missing.so")
	output := func(args ...string) []byte {
		cmd := warprail(t, args...)
		cmd.Env = append(cmd.Env, "WARPRAIL_LIBFABRIC="+missing, "WARPRAIL_LIBCUDA="+missing, "WARPRAIL_NVRTC="+missing)
		out, err := cmd.Output()
		if err != nil {
			t.Fatal(err)
		}
		return out
	}
	var r info.Report
	if err := json.Unmarshal(output("info", "--json"), &r); err != nil {
		t.Fatal(err)
	}
	if r.Version == "" || r.GPUs == nil || len(r.GPUs) != 0 || r.Driver.Available || r.NVRTC.Available || r.Transports[0].Available {
		t.Errorf("report: %+v", r)
	}
	text := string(output("info"))
	for _, reason := range []string{r.Driver.Reason, r.NVRTC.Reason, r.GPUsReason, r.Transports[0].Reason} {
		if first, _, _ := strings.Cut(reason, "\n"); !strings.Contains(reason, missing) || !strings.Contains(text, first) {
			t.Errorf("the reason %q should name the file, and be in\n%s", reason, text)
		}
	}
}
