package main

import (
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport/fabric"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "-role" {
		main()
		return
	}
	m.Run()
}

func TestSixtyFourPEs(t *testing.T) {
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	for _, transport := range []string{"ipc", "fabric:tcp"} {
		t.Run(transport, func(t *testing.T) {
			processes := 64
			if transport != "ipc" {
				_, err := fabric.Version()
				testenv.Need(t, "fabric", err)
				build, ok := debug.ReadBuildInfo()
				if ok && slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
					processes = 4 // each then takes half a second of CPU
				}
			}
			if err := start(t.Context(), transport, processes, roleTimed, nil); err != nil {
				t.Errorf("as processes: %v", err)
			}
			if err := inOneProcess(t.Context(), transport, 64); err != nil {
				t.Errorf("in one process: %v", err)
			}
		})
	}
}

func TestTable(t *testing.T) {
	t.Setenv("GORACE", "atexit_sleep_ms=0")
	var out strings.Builder
	if err := table(t.Context(), &out, "3", "ipc", 1); err != nil {
		t.Fatal(err)
	}
	lines := strings.Split(strings.TrimSpace(out.String()), "\n")
	if len(lines) != 3 || !strings.HasPrefix(lines[2], "| ipc | 3 | ") || strings.Contains(lines[2], "| 0 |") ||
		strings.Count(lines[2], "|") != strings.Count(lines[0], "|") {
		t.Errorf("got\n%s", &out)
	}
	if err := table(t.Context(), &out, "8,x", "ipc", 1); err == nil || !strings.Contains(err.Error(), `"x"`) {
		t.Errorf("a bad size gave %v", err)
	}
}
