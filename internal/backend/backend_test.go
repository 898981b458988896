package backend

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/fabric"
	"github.com/warprail/warprail/internal/testenv"
	"github.com/warprail/warprail/internal/transport"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Spec{
		"":                    {Auto, ""},
		" AUTO\r\n":           {Auto, ""},
		"ipc":                 {IPC, ""},
		"Fabric":              {Fabric, ""},
		"fabric : EFA-Direct": {Fabric, "efa-direct"},
		"verbs":               {Verbs, ""},
		"VERBS:rocep1s0F0":    {Verbs, "rocep1s0F0"},
	} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("Parse(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"tcp", ":", "fabric:", "fabric:udp", "fabric:tcp:0", "auto:tcp", "ipc:0", "verbs:", "verbs:a b"} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), text) || !strings.Contains(err.Error(), "fabric:shm") {
			t.Errorf("Parse(%q) gave %v; want an error with the name and the choices", text, err)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"", "auto", " Fabric:TCP ", "verbs:mlx5_0", "ipc:"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		spec, err := Parse(text)
		if err != nil {
			return
		}
		if again, err := Parse(spec.String()); again != spec || err != nil {
			t.Fatalf("%q gave %#v, which reads back as %#v, %v", text, spec, again, err)
		}
	})
}

func TestChoose(t *testing.T) {
	remote := netip.MustParseAddr("198.51.100.1") // never bound: the opener is a stand-in
	for _, test := range []struct {
		address netip.Addr
		present []string
		want    string
		warns   bool
	}{
		{netip.Addr{}, []string{"efa", "verbs", "tcp"}, "tcp", false},
		{netip.IPv6Loopback(), []string{"efa", "tcp"}, "tcp", false},
		{remote, []string{"efa", "verbs", "tcp"}, "efa", false},
		{remote, []string{"verbs", "tcp"}, "verbs", false},
		{remote, []string{"tcp"}, "tcp", true},
	} {
		var log bytes.Buffer
		var opened fabric.Config
		_, err := choose(Options{Address: test.address, Logger: slog.New(slog.NewTextHandler(&log, nil))}, func(cfg fabric.Config) (transport.Endpoint, error) {
			if !slices.Contains(test.present, cfg.Provider) {
				return nil, fmt.Errorf("%w: no %s here", errs.ErrNotSupported, cfg.Provider)
			}
			opened = cfg
			return nil, nil
		})
		warned := strings.Contains(log.String(), "WARN") && strings.Contains(log.String(), "no efa here")
		if err != nil || opened != (fabric.Config{Provider: test.want, Address: test.address}) || warned != test.warns {
			t.Errorf("%+v: opened %+v with error %v and log %q", test, opened, err, log.String())
		}
	}
}

func TestZeroSpecIsLoopbackTCP(t *testing.T) {
	e, err := Open(Spec{}, Options{})
	testenv.Need(t, "fabric", err)
	if info := e.Info(); info.Transport != "fabric:tcp" || info.Device != "lo" {
		t.Errorf("opened %+v", info)
	}
	if err := e.Close(); err != nil {
		t.Error(err)
	}
}

func TestProbeAgreesWithOpen(t *testing.T) {
	_, err := fabric.Version()
	testenv.Need(t, "fabric", err)
	for _, status := range Probe() {
		text, _ := json.Marshal(status)
		t.Log(string(text))
		spec, err := Parse(status.Transport)
		switch {
		case err != nil:
			t.Error(err)
		case status.Available:
			if status.Reason != "" || status.Provider == "" || len(status.Devices) == 0 || status.MaxSend == 0 {
				t.Errorf("incomplete: %s", text)
			}
		case spec.Name == "tcp":
			t.Errorf("no TCP: %s", status.Reason)
		default:
			if _, err := Open(spec, Options{}); !errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), status.Reason) {
				t.Errorf("%s: Open says %v, but Probe says %s", spec, err, status.Reason)
			}
		}
	}
}
