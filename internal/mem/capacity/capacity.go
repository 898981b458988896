// Package capacity says how much memory, and how many addresses, this process can have.
package capacity

import (
	"fmt"
	"io/fs"
	"math"
	"math/bits"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Memory is the size of the host's RAM and swap.
func Memory() (uint64, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return 0, fmt.Errorf("find the size of the host's memory: %w", err)
	}
	return (info.Totalram + info.Totalswap) * uint64(info.Unit), nil
}

// Addresses is how many addresses one job may reserve in this process: a sixteenth of the address space, and
// at most half of what `ulimit -v` leaves. limited says that the latter decides.
func Addresses() (n uint64, limited bool, err error) {
	// The kernel places mappings near the top of the address space.
	page, err := unix.Mmap(-1, 0, 1, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return 0, false, fmt.Errorf("find the size of the address space: %w", err)
	}
	n = 1 << bits.Len64(uint64(uintptr(unsafe.Pointer(&page[0])))) / 16
	if err := unix.Munmap(page); err != nil {
		return 0, false, err
	}
	var limit unix.Rlimit
	if err := unix.Getrlimit(unix.RLIMIT_AS, &limit); err != nil || limit.Cur == unix.RLIM_INFINITY {
		return n, false, err
	}
	usedKiB, _ := readField(os.DirFS("/"), "proc/self/status", "VmSize:")
	half := (limit.Cur - min(usedKiB<<10, limit.Cur)) / 2
	return min(n, half), half < n, nil
}

// Available is how much more memory can be pinned before the kernel kills a process for want of it, and
// whose bound that is: the host's or a cgroup's. root is the file system. A bound that cannot be read is none.
func Available(root fs.FS) (bytes uint64, whose string) {
	bytes = math.MaxUint64
	if kiB, ok := readField(root, "proc/meminfo", "MemAvailable:"); ok {
		bytes, whose = kiB<<10, "the host"
	}
	groups, _ := fs.ReadFile(root, "proc/self/cgroup")
	for line := range strings.Lines(string(groups)) {
		_, rest, _ := strings.Cut(strings.TrimSpace(line), ":")
		controllers, group, _ := strings.Cut(rest, ":")
		files := cgroupV2
		if slices.Contains(strings.Split(controllers, ","), "memory") {
			files = cgroupV1
		} else if controllers != "" {
			continue
		}
		// Every ancestor's limit holds too. In a container only the root may be visible, which is then its own group.
		for group = path.Clean("/" + group); ; group = path.Dir(group) {
			if left, ok := files.available(root, group); ok && left < bytes {
				bytes, whose = left, "the cgroup "+group
			}
			if group == "/" {
				break
			}
		}
	}
	return bytes, whose
}

// cgroupFiles names the files of one version of the memory controller.
type cgroupFiles struct {
	mount, limit, usage string
	cache               [2]string // the fields of memory.stat for the file pages that the kernel can reclaim
}

var (
	cgroupV1 = cgroupFiles{"sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", [2]string{"total_active_file ", "total_inactive_file "}}
	cgroupV2 = cgroupFiles{"sys/fs/cgroup", "memory.max", "memory.current", [2]string{"active_file ", "inactive_file "}}
)

func (f cgroupFiles) available(root fs.FS, group string) (bytes uint64, limited bool) {
	dir := path.Join(f.mount, group)
	limit, limited := readField(root, path.Join(dir, f.limit), "")
	if !limited {
		return 0, false
	}
	used, _ := readField(root, path.Join(dir, f.usage), "")
	for _, field := range f.cache {
		cached, _ := readField(root, path.Join(dir, "memory.stat"), field)
		used -= min(cached, used)
	}
	return limit - min(used, limit), true
}

// readField returns the number that follows a prefix, on the first line of a file that starts with the prefix.
func readField(root fs.FS, name, prefix string) (n uint64, ok bool) {
	text, _ := fs.ReadFile(root, name)
	for line := range strings.Lines(string(text)) {
		if rest, found := strings.CutPrefix(line, prefix); found {
			number, _, _ := strings.Cut(strings.TrimSpace(rest), " ")
			n, err := strconv.ParseUint(number, 10, 64)
			return n, err == nil
		}
	}
	return 0, false
}
