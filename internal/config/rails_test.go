package config

import (
	"slices"
	"strings"
	"testing"
)

func TestParseRails(t *testing.T) {
	for text, want := range map[string]struct {
		count   int
		devices []string
	}{
		"": {}, " Auto\r\n": {}, " 4 ": {count: 4},
		"rdmap0s6-rdm":         {1, []string{"rdmap0s6-rdm"}},
		"mlx5_0:1 , Roce1\r\n": {2, []string{"mlx5_0:1", "Roce1"}},
	} {
		if count, devices, err := ParseRails(text); err != nil || count != want.count || !slices.Equal(devices, want.devices) {
			t.Errorf("%q gave %d, %q, %v", text, count, devices, err)
		}
	}
	for _, text := range []string{"0", "-1", "5", "1.5", "a,,b", "a,", "a b", "a:b", "a,b,c,d,e"} {
		if _, _, err := ParseRails(text); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("%q gave %v", text, err)
		}
	}
}

func TestParseProxyCPU(t *testing.T) {
	for text, want := range map[string][]int{"AUTO": nil, "None": nil, "4": {4}, "12, 4 - 6\r": {12, 4, 5, 6}} {
		if cpus, auto, err := ParseProxyCPU(text); err != nil || auto != (text == "AUTO") || !slices.Equal(cpus, want) {
			t.Errorf("%q gave %v, %v, %v", text, cpus, auto, err)
		}
	}
	for _, text := range []string{"-1", "4-", "1,,2", "0-99999999", "0-8000,0-8000", "all"} {
		if _, _, err := ParseProxyCPU(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func FuzzLists(f *testing.F) {
	for _, seed := range []string{"auto", "2", "mlx5_0:1,mlx5_1", "4-7,12"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if count, devices, err := ParseRails(text); err == nil && (count > MaxRails || devices != nil && len(devices) != count) {
			t.Errorf("%q gave %d rails, %q", text, count, devices)
		}
		cpus, _, _ := ParseProxyCPU(text)
		if len(cpus) > maxCPU+1 || slices.ContainsFunc(cpus, func(cpu int) bool { return cpu < 0 || cpu > maxCPU }) {
			t.Errorf("%q gave CPUs %v", text, cpus)
		}
	})
}
