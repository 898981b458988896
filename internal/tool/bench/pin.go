package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/topology"
)

// rankCPUs is where one rank's threads run.
type rankCPUs struct {
	Host    string
	Proxies []int
	Caller  int    // -1 for nowhere in particular
	Why     string // the reason, if Caller is -1
}

// withCPUs calls body with a CPU for each rank's measuring thread, or for none of them.
func (m *member) withCPUs(ctx context.Context, body func() error) (err error) {
	mine, pci := rankCPUs{Caller: -1}, ""
	mine.Host, err = os.Hostname()
	if err != nil {
		return err
	}
	if m.pe != nil {
		mine.Proxies = (*core.PE)(m.pe).ProxyCPUs()
		if dev, err := m.pe.GPU(); err == nil {
			pci = dev.Info().PCI
		}
	}
	all, err := gatherJSON(ctx, m, mine)
	if err != nil {
		return err
	}
	var proxies []int
	for _, s := range all {
		if s.Host == mine.Host {
			proxies = append(proxies, s.Proxies...)
		}
	}
	mine.Why = m.whyNotPin(proxies)
	if mine.Why == "" {
		var reservation io.Closer
		mine.Caller, mine.Why, reservation, err = spareCPU(pci, m.group.LocalRank(), m.group.LocalSize(), proxies)
		if err != nil {
			return err
		}
		if reservation != nil {
			defer release(&err, reservation.Close)
		}
	}
	all, err = gatherJSON(ctx, m, mine)
	if err != nil {
		return err
	}
	m.threads = threadsOf(all)
	return body()
}

func (m *member) whyNotPin(proxies []int) string {
	switch {
	case m.noPin:
		return "--no-pin was given"
	case m.external != "":
		return "the other library's are not"
	case m.kernels != nil:
		return "kernels make the calls"
	case slices.Contains(proxies, -1):
		return "the proxies have no cores of their own"
	case !m.env.Launched && idle.Cores() <= m.pes+len(proxies):
		return fmt.Sprintf("%d cores are too few", idle.Cores())
	}
	return ""
}

// spareCPU reserves a CPU for a measuring thread. It walks the order in which proxies are given CPUs,
// from index turn in steps of stride, to the first that no proxy has and no process has reserved.
func spareCPU(gpuPCI string, turn, stride int, proxies []int) (cpu int, why string, reservation io.Closer, err error) {
	for ; ; turn += stride {
		cpu, why, err = (topology.Pinning{}).CPU(gpuPCI, turn)
		if err != nil {
			return -1, "", nil, err
		} else if cpu < 0 && turn >= stride {
			return -1, "the host has too few cores to spare", nil, nil
		} else if cpu < 0 {
			return -1, why, nil, nil
		}
		if slices.Contains(proxies, cpu) {
			continue
		}
		if reservation, free := topology.ReserveCPU(cpu); free {
			return cpu, "", reservation, nil
		}
	}
}

// threadsOf pins all callers or none, since one that roams would land on the others.
func threadsOf(all []rankCPUs) *Threads {
	t := &Threads{Proxies: len(all[0].Proxies)}
	for rank, s := range all {
		t.Callers, t.ProxyCPUs = append(t.Callers, s.Caller), append(t.ProxyCPUs, s.Proxies...)
		switch {
		case t.Unpinned != "":
		case s.Caller < 0:
			t.Unpinned = s.Why
		case slices.ContainsFunc(all[:rank], func(other rankCPUs) bool { return other.Host == s.Host && other.Caller == s.Caller }):
			t.Unpinned = "PEs in separate network namespaces would share a CPU"
		}
	}
	if t.Unpinned != "" {
		t.Callers = slices.Repeat([]int{-1}, len(all))
	}
	return t
}

// pin keeps the calling goroutine on this rank's CPU for one trial. If it stayed pinned, threads
// that libraries start between trials would inherit the CPU.
func (m *member) pin() (unpin func() error, err error) {
	return pinTo(m.threads.Callers[m.group.Rank()])
}

func pinTo(cpu int) (unpin func() error, err error) {
	if cpu < 0 {
		return func() error { return nil }, nil
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var before unix.CPUSet
	if err := unix.SchedGetaffinity(0, &before); err != nil {
		return nil, fmt.Errorf("read this thread's CPU mask: %w", err)
	}
	unpin = func() error {
		defer runtime.UnlockOSThread()
		return unix.SchedSetaffinity(0, &before)
	}
	if err := idle.Pin(cpu); err != nil {
		return nil, errors.Join(err, unpin())
	}
	return unpin, nil
}
