package config

import (
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/config/logs"
)

// setEnv leaves only the given NAME=value pairs set.
func setEnv(t *testing.T, pairs ...string) {
	for _, v := range Variables {
		t.Setenv(v.Name, "")
	}
	for _, pair := range pairs {
		name, value, _ := strings.Cut(pair, "=")
		t.Setenv("WARPRAIL_"+name, value)
	}
}

var defaults = Settings{
	Transport: "auto", Timeout: 10 * time.Minute, GPU: "auto", Log: logs.All(slog.LevelWarn), Size: 1,
	PeerTimeout: time.Minute, ReportSignal: "USR2", ReportAfter: 10 * time.Minute,
	Rails: "auto", RailPolicy: "auto", ProxyCPU: "auto", GPUDirect: "auto", Queue: "pinned",
}

func TestDefaults(t *testing.T) {
	setEnv(t, "HEAP_SIZE= \r\n")
	if got, err := Load(); err != nil || got != defaults {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestLoadTakesValuesAsPeopleTypeThem(t *testing.T) {
	setEnv(t, "TRANSPORT= fabric:tcp\r", "HEAP_SIZE=1.5gib", "HOST_HEAP_SIZE=64 MB\r\n", "TIMEOUT=OFF", "GPU=None",
		"SPIN=Yes", "LOG=DEBUG ", "INTERFACE=lo", "RANK=2\r", "SIZE= 3", "RENDEZVOUS=[::1]:9000\r", "TOKEN=Secret\r",
		"RAILS= rocep1s0F0, mlx5_1:2\r", "RAIL_POLICY=Round-Robin", "PROXY_CPU=None", "GPUDIRECT=OFF\r",
		"QUEUE= GDRCopy\r", "PEER_TIMEOUT=5 S", "REPORT_SIGNAL=SigUsr1\r", "REPORT_AFTER=1H")
	want := Settings{
		Transport: "fabric:tcp", HeapSize: 3 << 29, HostHeapSize: 64 << 20, Timeout: NoTimeout, GPU: "None",
		Spin: true, Log: logs.All(slog.LevelDebug), PeerTimeout: 5 * time.Second, ReportSignal: "SigUsr1", Interface: "lo",
		Launched: true, Rank: 2, Size: 3, Rendezvous: Rendezvous{"[::1]:9000", "Secret"},
		Rails: "rocep1s0F0, mlx5_1:2", RailPolicy: "round-robin", ProxyCPU: "none", GPUDirect: "off",
		Queue: "gdrcopy", ReportAfter: time.Hour,
	}
	if got, err := Load(); err != nil || got != want {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestLoadNamesTheBadVariable(t *testing.T) {
	job := func(change string) []string {
		return []string{"RANK=0", "SIZE=2", "RENDEZVOUS=localhost:1", "TOKEN=t", change}
	}
	for want, env := range map[string][]string{
		`WARPRAIL_HEAP_SIZE: bad size "lots"`:            {"HEAP_SIZE=lots"},
		`WARPRAIL_HEAP_SIZE: bad size "0"`:               {"HEAP_SIZE=0"},
		`"513G": a heap holds from 1 byte to 512G`:       {"HOST_HEAP_SIZE=513G"},
		`WARPRAIL_TIMEOUT: bad timeout "soon"`:           {"GPU=x", "TIMEOUT=soon"},
		`WARPRAIL_GPU: bad GPU "-1"`:                     {"GPU=-1", "TIMEOUT=soon"},
		`WARPRAIL_SPIN: bad switch`:                      {"SPIN=maybe"},
		`WARPRAIL_RAILS: bad rails "5"`:                  {"RAILS=5"},
		`WARPRAIL_RAIL_POLICY: bad rail policy`:          {"RAIL_POLICY=fast"},
		`WARPRAIL_PROXY_CPU: bad CPUs "7-4"`:             {"PROXY_CPU=7-4"},
		`WARPRAIL_GPUDIRECT: bad choice`:                 {"GPUDIRECT=maybe"},
		`WARPRAIL_QUEUE: bad queue "fast"`:               {"QUEUE=fast"},
		`WARPRAIL_LOG: bad category "nic"`:               {"LOG=warn,nic=debug"},
		`WARPRAIL_REPORT_SIGNAL: bad signal`:             {"REPORT_SIGNAL=KILL"},
		`WARPRAIL_PEER_TIMEOUT: bad timeout`:             {"PEER_TIMEOUT=soon"},
		`WARPRAIL_LOG: bad level`:                        {"LOG=loud"},
		`missing WARPRAIL_RENDEZVOUS and WARPRAIL_TOKEN`: {"RANK=1", "SIZE=2"},
		`WARPRAIL_RANK is 2, but with WARPRAIL_SIZE=2`:   job("RANK=2"),
		`WARPRAIL_RANK: bad number "-1"`:                 job("RANK=-1"),
		`from 1 to 4096`:                                 job("SIZE=4097"),
		`want host:port`:                                 job("RENDEZVOUS=localhost"),
		`with a port from 1`:                             job("RENDEZVOUS=localhost:0"),
		`not the wildcard`:                               job("RENDEZVOUS=0.0.0.0:1"),
	} {
		setEnv(t, env...)
		if _, err := Load(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want %q", env, err, want)
		}
	}
}

func TestOverriddenVariablesNeedNotBeValid(t *testing.T) {
	setEnv(t, "HEAP_SIZE=lots", "RANK=7")
	if got, err := Load(append([]string{EnvHeapSize}, JobVariables...)...); err != nil || got != defaults {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestLoggerLevel(t *testing.T) {
	levels := []slog.Level{slog.LevelError, slog.LevelWarn, slog.LevelInfo, slog.LevelDebug}
	for enabled, name := range []string{"off", "error", "warn", "info", "debug"} {
		setEnv(t, "LOG="+name)
		s, err := Load()
		if err != nil {
			t.Fatal(err)
		}
		for i, level := range levels {
			if got := s.Logger().Enabled(t.Context(), level); got != (i < enabled) {
				t.Errorf("at %s, %v is enabled: %v", name, level, got)
			}
		}
	}
}

func TestLoggerCategories(t *testing.T) {
	setEnv(t, "LOG=Transport = DEBUG, error ,stall=off\r")
	s, err := Load()
	if err != nil {
		t.Fatal(err)
	}
	for category, least := range map[string]slog.Level{logs.Transport: slog.LevelDebug, logs.Start: slog.LevelError, logs.Stall: LogOff} {
		if l := logs.For(s.Logger(), category); !l.Enabled(t.Context(), least) || l.Enabled(t.Context(), least-1) {
			t.Errorf("%s does not start at %v", category, least)
		}
	}
}

func TestManualMatchesTable(t *testing.T) {
	manual, err := os.ReadFile("../../docs/settings.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, v := range Variables {
		shown := "[^|]*"
		if v.Default != "" {
			shown = "`" + v.Default + "`"
		}
		row := fmt.Sprintf("(?m)^\\| `%s` \\| %s \\| %s", v.Name, shown, regexp.QuoteMeta(v.Meaning))
		if !regexp.MustCompile(row).Match(manual) {
			t.Errorf("docs/settings.md has no row for %s with default %q and meaning %q", v.Name, v.Default, v.Meaning)
		}
	}
	for _, name := range regexp.MustCompile(`WARPRAIL_[A-Z0-9_]+`).FindAllString(string(manual), -1) {
		if !slices.ContainsFunc(Variables, func(v Variable) bool { return v.Name == name }) {
			t.Errorf("docs/settings.md names %s, which the table lacks", name)
		}
	}
}
