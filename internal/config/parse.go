package config

import (
	"fmt"
	"log/slog"
	"math"
	"math/big"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/config/logs"
)

// What ParseGPU returns in place of an ordinal.
const (
	GPUAuto = -1 // use a GPU if there is one
	GPUNone = -2
)

// NoTimeout is the timeout that lets a wait last for ever.
const NoTimeout time.Duration = -1

// LogOff is a level above that of every message.
const LogOff slog.Level = math.MaxInt32

const (
	decimal = `([0-9]+\.?[0-9]*|\.[0-9]+)`
	units   = "KMGTPE"
)

var (
	sizePattern    = regexp.MustCompile(`^` + decimal + `\s*(?:([kmgtpe])i?)?b?$`)
	secondsPattern = regexp.MustCompile(`^` + decimal + `$`)
)

func fold(s string) string { return strings.ToLower(strings.TrimSpace(s)) }

// ParseSize reads a number of bytes such as 4096, 4k, 512M, "64 MB" or 1.5GiB. Every unit is a
// power of 1024. A fraction needs a unit, and is rounded up to a whole byte.
func ParseSize(s string) (uint64, error) {
	m := sizePattern.FindStringSubmatch(fold(s))
	if m == nil {
		return 0, fmt.Errorf("bad size %q: want a number of bytes such as 4096, 512M or 1.5GiB", s)
	}
	size, ok := new(big.Rat).SetString(m[1])
	if !ok || (m[2] == "" && !size.IsInt()) {
		return 0, fmt.Errorf("bad size %q: not a whole number of bytes", s)
	}
	if m[2] != "" {
		shift := 10 * (1 + strings.Index(units, strings.ToUpper(m[2])))
		size.Mul(size, new(big.Rat).SetUint64(1<<shift))
	}
	n := new(big.Int).Quo(size.Num(), size.Denom())
	if !size.IsInt() {
		n.Add(n, big.NewInt(1))
	}
	if !n.IsUint64() {
		return 0, fmt.Errorf("bad size %q: too large for 64 bits", s)
	}
	return n.Uint64(), nil
}

// FormatSize writes n exactly, in the largest unit that divides it: 8, 1500, 64K, 1536M.
func FormatSize(n uint64) string {
	unit := ""
	for i := 0; n != 0 && n%1024 == 0; i++ {
		n, unit = n/1024, units[i:i+1]
	}
	return strconv.FormatUint(n, 10) + unit
}

func parseHeapSize(s string) (uint64, error) {
	n, err := ParseSize(s)
	if err == nil && (n == 0 || n > MaxHeap) {
		return 0, fmt.Errorf("bad size %q: a heap holds from 1 byte to %s", s, FormatSize(MaxHeap))
	}
	return n, err
}

// ParseTimeout reads a duration such as 30s or 1h30m, or a bare number of seconds.
// It returns NoTimeout for off, none and zero.
func ParseTimeout(s string) (time.Duration, error) {
	text := strings.ReplaceAll(fold(s), " ", "")
	if text == "off" || text == "none" {
		return NoTimeout, nil
	}
	if secondsPattern.MatchString(fold(s)) {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	switch {
	case err != nil || strings.HasPrefix(text, "-"):
		return 0, fmt.Errorf("bad timeout %q: want a time such as 30s or 10m, a number of seconds, or off", s)
	case d == 0:
		return NoTimeout, nil
	}
	return d, nil
}

// ParseGPU returns GPUAuto for auto or a blank, GPUNone for none, or else a device ordinal.
func ParseGPU(s string) (int, error) {
	switch fold(s) {
	case "", "auto":
		return GPUAuto, nil
	case "none":
		return GPUNone, nil
	}
	n, err := parseInt(fold(s), 0, math.MaxInt32)
	if err != nil {
		return 0, fmt.Errorf("bad GPU %q: want auto, none or a device ordinal such as 0", s)
	}
	return n, nil
}

// parseMaxSMs reads a positive count, or auto or a blank, which give zero.
func parseMaxSMs(s string) (int, error) {
	if text := fold(s); text != "" && text != "auto" {
		return parseInt(text, 1, math.MaxInt32)
	}
	return 0, nil
}

// CheckRendezvous accepts a host:port that names one host and one port.
func CheckRendezvous(s string) error {
	host, port, err := net.SplitHostPort(s)
	if err == nil {
		_, err = parseInt(port, 1, math.MaxUint16)
	}
	if err != nil {
		return fmt.Errorf("bad rendezvous %q: want host:port, with a port from 1 to 65535", s)
	}
	if host == "" || net.ParseIP(host).IsUnspecified() {
		return fmt.Errorf("bad rendezvous %q: name rank 0's host, not the wildcard address", s)
	}
	return nil
}

func parseInt(s string, lo, hi int) (int, error) {
	n, err := strconv.Atoi(s)
	if err != nil || n < lo || n > hi {
		return 0, fmt.Errorf("bad number %q: want a whole number from %d to %d", s, lo, hi)
	}
	return n, nil
}

func parseSwitch(s string) (bool, error) {
	switch fold(s) {
	case "on", "1", "true", "yes":
		return true, nil
	case "off", "0", "false", "no":
		return false, nil
	}
	return false, fmt.Errorf("bad switch %q: want on or off", s)
}

// ParseReportSignal reads USR1 or USR2, with or without SIG, or none, for which it returns nil.
func ParseReportSignal(s string) (os.Signal, error) {
	switch fold(s) {
	case "usr1", "sigusr1":
		return syscall.SIGUSR1, nil
	case "usr2", "sigusr2":
		return syscall.SIGUSR2, nil
	case "none", "off":
		return nil, nil
	}
	return nil, fmt.Errorf("bad signal %.80q: want USR1, USR2 or none", s)
}

// parseLevels reads a list such as warn,transport=debug. The bare level, wherever it stands, is for
// the categories that are not named.
func parseLevels(s string) (logs.Levels, error) {
	other, named := slog.LevelWarn, map[int]slog.Level{}
	for item := range strings.SplitSeq(s, ",") {
		category, text, paired := strings.Cut(item, "=")
		index := slices.Index(logs.Categories[:], fold(category))
		var err error
		switch {
		case !paired:
			other, err = parseLevel(item)
		case index < 0:
			err = fmt.Errorf("bad category %.80q: want one of %s", category, strings.Join(logs.Categories[:], ", "))
		default:
			named[index], err = parseLevel(text)
		}
		if err != nil {
			return logs.Levels{}, err
		}
	}
	levels := logs.All(other)
	for index, level := range named {
		levels.Of[index] = level
	}
	return levels, nil
}

func parseLevel(s string) (slog.Level, error) {
	switch fold(s) {
	case "off", "none":
		return LogOff, nil
	case "error":
		return slog.LevelError, nil
	case "warn", "warning":
		return slog.LevelWarn, nil
	case "info":
		return slog.LevelInfo, nil
	case "debug":
		return slog.LevelDebug, nil
	}
	return 0, fmt.Errorf("bad level %q: want off, error, warn, info or debug", s)
}
