package config

import (
	"fmt"
	"math"
	"math/bits"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]uint64{
		"0": 0, "8": 8, "010": 10, "8B": 8, "4k": 4096, "512M": 512 << 20, "5G": 5 << 30, "1.5GiB": 3 << 29,
		"64 MB": 64 << 20, " 2Ti\r\n": 2 << 40, ".5K": 512, "0.1K": 103, "18446744073709551615": math.MaxUint64,
	} {
		if got, err := ParseSize(text); err != nil || got != want {
			t.Errorf("ParseSize(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
	for _, text := range []string{
		"", "M", ".", "-1", "-1K", "1.5", "1e3", "0x10", "1/2K", "1,5G", "1 0", "5X", "8iB", "NaN", "16E", "18446744073709551616",
	} {
		if got, err := ParseSize(text); err == nil || !strings.Contains(err.Error(), strconv.Quote(text)) {
			t.Errorf("ParseSize(%q) = %d, %v", text, got, err)
		}
	}
}

func TestFormatSize(t *testing.T) {
	for n, want := range map[uint64]string{0: "0", 8: "8", 1500: "1500", 64 << 10: "64K", 3 << 29: "1536M", 1 << 63: "8E"} {
		if got := FormatSize(n); got != want {
			t.Errorf("FormatSize(%d) = %q, want %q", n, got, want)
		}
	}
}

func TestSizeIsNumberTimesUnitOrRefused(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n, unit := rapid.Uint64().Draw(t, "n"), rapid.IntRange(0, len(units)-1).Draw(t, "unit")
		text := fmt.Sprintf(rapid.SampledFrom([]string{"%d%c", "%d %cB", "%d.0%cib\r\n"}).Draw(t, "form"), n, units[unit])
		overflow, want := bits.Mul64(n, 1<<(10*(unit+1)))
		got, err := ParseSize(text)
		if (err != nil) != (overflow != 0) || (err == nil && got != want) {
			t.Fatalf("ParseSize(%q) = %d, %v", text, got, err)
		}
		if back, err := ParseSize(FormatSize(want)); err != nil || back != want {
			t.Fatalf("%d came back as %d, %v", want, back, err)
		}
	})
}

func TestParseTimeout(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30s": 30 * time.Second, "30": 30 * time.Second, "0.25": 250 * time.Millisecond, "10 M\r": 10 * time.Minute,
		"1h 30m": 90 * time.Minute, "Off": NoTimeout, "none": NoTimeout, "0": NoTimeout, "0s": NoTimeout,
	} {
		if got, err := ParseTimeout(text); err != nil || got != want {
			t.Errorf("ParseTimeout(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-1", "-5s", "soon", "3 0", "1d", "99999999999"} {
		if got, err := ParseTimeout(text); err == nil {
			t.Errorf("ParseTimeout(%q) = %v", text, got)
		}
	}
}

func TestTimeoutRoundTrip(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := time.Duration(rapid.Int64Min(1).Draw(t, "nanoseconds"))
		if got, err := ParseTimeout(want.String()); err != nil || got != want {
			t.Fatalf("%v came back as %v, %v", want, got, err)
		}
	})
}

func TestParseGPU(t *testing.T) {
	for text, want := range map[string]int{"": GPUAuto, "Auto": GPUAuto, " NONE\r": GPUNone, "0": 0, " 7 ": 7} {
		if got, err := ParseGPU(text); err != nil || got != want {
			t.Errorf("ParseGPU(%q) = %d, %v; want %d", text, got, err, want)
		}
	}
}

func FuzzParsers(f *testing.F) {
	for _, seed := range []string{"1.5GiB", "64 MB", "16E", "1h30m", "0.5", "off", "auto", "-2", "warn,stall=off"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if n, err := ParseSize(text); err == nil {
			if back, err := ParseSize(FormatSize(n)); err != nil || back != n {
				t.Errorf("size %d came back as %d, %v", n, back, err)
			}
		}
		if d, err := ParseTimeout(text); err == nil && d <= 0 && d != NoTimeout {
			t.Errorf("timeout %v", d)
		}
		if levels, err := parseLevels(text); err == nil && !strings.Contains(text, "=") && levels.Of[0] != levels.Other {
			t.Errorf("levels %v", levels)
		}
		if n, err := ParseGPU(text); err == nil && n < 0 && strings.ContainsAny(text, "0123456789") {
			t.Errorf("a number gave GPU %d", n)
		}
	})
}
