package hostkernel

import (
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/testenv"
)

func TestMistakesAreNamed(t *testing.T) {
	m, err := Compile(`extern "C" __global__ void __launch_bounds__(32) idle(int, long) {}`)
	testenv.Need(t, "g++", err)
	four, eight := make([]byte, 4), make([]byte, 8)
	if err := m.Run("idle", 3, four, eight); err != nil {
		t.Error(err)
	}
	_, warned := Compile("void f(int spare) {}")
	for want, err := range map[string]error{
		"kernel.cu:1":            warned,
		"no such kernel":         m.Run("busy", 1),
		"0 threads":              m.Run("idle", 0, four, eight),
		"argument 1 has 8 bytes": m.Run("idle", 1, eight, four),
		"argument 2 has 0 bytes": m.Run("idle", 1, four),
		"argument 3 has 4 bytes": m.Run("idle", 1, four, eight, four),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}
