package backend

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport/fabric"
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
		"verbs:mlx5_0:2":      {Verbs, "mlx5_0:2"},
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
		case spec.Backend == IPC:
			if !status.Available {
				t.Errorf("no ipc: %s", status.Reason)
			}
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
