package config

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// MaxRails is how many NICs one PE can use.
const MaxRails = 4

// maxCPU is the highest CPU number that Linux can have.
const maxCPU = 8191

// The rail policies.
const (
	PolicyAuto       = "auto"
	PolicySingle     = "single"
	PolicyRoundRobin = "round-robin"
	PolicySplit      = "split"
)

var (
	numberPattern = regexp.MustCompile(`^[-+]?[0-9.]+$`)
	devicePattern = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,64}(:[0-9]{1,3})?$`)
)

// IsDevice reports whether s has the form of a NIC's name, with or without a port: mlx5_0, mlx5_0:1.
func IsDevice(s string) bool { return devicePattern.MatchString(s) }

// ParseRails reads auto or a blank, for which the count is 0; a count; or a comma-separated list of
// devices, which it also counts. A device's name keeps its letter case.
func ParseRails(s string) (count int, devices []string, err error) {
	bad := func(why string) (int, []string, error) {
		return 0, nil, fmt.Errorf("bad rails %.200q: %s", s, why)
	}
	switch text := fold(s); {
	case text == "" || text == "auto":
		return 0, nil, nil
	case numberPattern.MatchString(text):
		count, err = parseInt(text, 1, MaxRails)
		if err != nil {
			return bad(fmt.Sprintf("a PE has from 1 to %d", MaxRails))
		}
		return count, nil, nil
	}
	for device := range strings.SplitSeq(s, ",") {
		device = strings.TrimSpace(device)
		if !IsDevice(device) {
			return bad("want auto, a count, or devices such as mlx5_0,mlx5_1")
		}
		devices = append(devices, device)
		if len(devices) > MaxRails {
			return bad(fmt.Sprintf("a PE has at most %d", MaxRails))
		}
	}
	return len(devices), devices, nil
}

// ParseRailPolicy returns one of the Policy constants. A blank means PolicyAuto.
func ParseRailPolicy(s string) (string, error) {
	switch text := fold(s); text {
	case "":
		return PolicyAuto, nil
	case PolicyAuto, PolicySingle, PolicySplit:
		return text, nil
	case PolicyRoundRobin, "round_robin", "round robin", "roundrobin":
		return PolicyRoundRobin, nil
	}
	return "", fmt.Errorf("bad rail policy %.80q: want auto, single, round-robin or split", s)
}

// ParseProxyCPU reads auto or a blank, for which it reports auto; none, which gives no CPUs; or a
// list such as 4-7,12, which it expands in the order written.
func ParseProxyCPU(s string) (cpus []int, auto bool, err error) {
	switch fold(s) {
	case "", "auto":
		return nil, true, nil
	case "none", "off":
		return nil, false, nil
	}
	for item := range strings.SplitSeq(s, ",") {
		from, to, isRange := strings.Cut(item, "-")
		first, err := parseInt(strings.TrimSpace(from), 0, maxCPU)
		last := first
		if err == nil && isRange {
			last, err = parseInt(strings.TrimSpace(to), first, maxCPU)
		}
		if err != nil || len(cpus)+last-first > maxCPU {
			return nil, false, fmt.Errorf("bad CPUs %.80q: want auto, none, or a list such as 4 or 4-7,12", s)
		}
		for cpu := first; cpu <= last; cpu++ {
			cpus = append(cpus, cpu)
		}
	}
	return slices.Clip(cpus), false, nil
}

// ParseGPUDirect returns auto, on or off. A blank means auto.
func ParseGPUDirect(s string) (string, error) {
	if text := fold(s); text == "" || text == "auto" {
		return "auto", nil
	}
	switch on, err := parseSwitch(s); {
	case err != nil:
		return "", fmt.Errorf("bad choice %.80q: want auto, on or off", s)
	case on:
		return "on", nil
	}
	return "off", nil
}
