package gorank

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/tool/bench/versus/sweep"
)

const (
	spinTime  = 500 * time.Microsecond // before a waiting rank sleeps
	sleepTime = 50 * time.Microsecond
)

// slot is a rank's part of the shared file. A rank is at most one round ahead of another, so two values
// are enough.
type slot struct {
	round  atomic.Uint64
	values [2]float64
	_      [sweep.SlotSize - 24]byte
}

// agreement lets the ranks agree on times and counts with no call of the library under test. The sweep
// ends a job whose ranks wait here for ever.
type agreement struct {
	rank  int
	file  []byte
	slots []slot // the file
	round uint64
}

func openAgreement(folder string, rank, ranks int) (*agreement, error) {
	f, err := os.OpenFile(filepath.Join(folder, "shared"), os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	file, err := unix.Mmap(int(f.Fd()), 0, ranks*sweep.SlotSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err := errors.Join(err, f.Close()); err != nil {
		return nil, fmt.Errorf("map %s: %w", f.Name(), err)
	}
	return &agreement{rank: rank, file: file, slots: unsafe.Slice((*slot)(unsafe.Pointer(&file[0])), ranks)}, nil
}

func (a *agreement) close() error { return unix.Munmap(a.file) }

// max waits for all ranks, and returns the greatest of their values.
func (a *agreement) max(value float64) float64 {
	a.round++
	a.slots[a.rank].values[a.round%2] = value
	a.slots[a.rank].round.Store(a.round)
	start := time.Now()
	for i := range a.slots {
		for a.slots[i].round.Load() < a.round {
			if time.Since(start) < spinTime {
				_, _, _ = syscall.Syscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // cannot fail
			} else {
				time.Sleep(sleepTime)
			}
		}
		value = max(value, a.slots[i].values[a.round%2])
	}
	return value
}

// now returns seconds on a clock that is the same in every process.
func now() float64 {
	var t unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &t) // Linux always has this clock
	return float64(t.Nano()) * 1e-9
}
