package topology

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

// CPUs is an ascending list of the kernel's CPU numbers.
type CPUs []int

// String gives the form 0-47,96-143.
func (c CPUs) String() string {
	var runs []string
	for len(c) > 0 {
		n := 1
		for n < len(c) && c[n] == c[0]+n {
			n++
		}
		if n == 1 {
			runs = append(runs, fmt.Sprint(c[0]))
		} else {
			runs = append(runs, fmt.Sprintf("%d-%d", c[0], c[n-1]))
		}
		c = c[n:]
	}
	return strings.Join(runs, ",")
}

func (c CPUs) has(cpu int) bool {
	_, found := slices.BinarySearch(c, cpu)
	return found
}

func (c CPUs) covers(cpus []int) bool {
	return !slices.ContainsFunc(cpus, func(cpu int) bool { return !c.has(cpu) })
}

func sorted(cpus []int) CPUs { return slices.Compact(slices.Sorted(slices.Values(cpus))) }

// Allowed returns the process's CPU mask, ascending. It is read at the first call, since a proxy
// that is pinned later may be on the very thread whose mask stands for the process's.
func Allowed() ([]int, error) {
	cpus, err := allowed()
	return slices.Clone(cpus), err
}

var allowed = sync.OnceValues(func() (cpus []int, err error) {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(os.Getpid(), &set); err != nil {
		return nil, fmt.Errorf("read this process's CPU mask: %w", err)
	}
	for cpu := range 8 * int(unsafe.Sizeof(set)) {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus, nil
})
