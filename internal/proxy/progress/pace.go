package progress

import (
	"math"
	"time"

	"github.com/warprail/warprail/internal/idle"
)

// Host is what a PE knows of its share of the machine.
type Host struct {
	PEs        int // on this host
	Rank       int // among those
	HasGPU     bool
	HasNetwork bool
	Mapped     bool // other PEs may store to this one's heaps
	Spin       bool // the user wants no poller ever to sleep
}

// Pace is how a PE's threads share the host's cores.
type Pace struct {
	idle.Policy
	Collective idle.Policy // for collective calls, during which a GPU's copy workers have little to do

	spin        bool
	longestPark time.Duration // how long a word that a kernel has stored may go unseen
}

// ChoosePace returns the pace for a host.
func ChoosePace(h Host) Pace {
	pollers := h.PEs
	if h.HasGPU {
		pollers *= 3 // the proxy and two copy workers
	}
	p := Pace{
		Policy: idle.For(pollers), Collective: idle.For(h.PEs), spin: h.Spin, longestPark: 50 * time.Millisecond,
	}
	// Many PEs also need cores for the system's work on their traffic, or callers end up sharing one.
	p.Dedicated = pollers+h.PEs+h.PEs/4 <= idle.Cores()
	if p.Collective.Spin != 0 {
		p.Collective.Home = &idle.Home{Index: h.Rank}
	}
	if h.HasGPU || h.HasNetwork {
		p.Hold = new(idle.Hold)
	}
	if h.HasNetwork {
		p.Collective.Share = 5 * time.Microsecond // a member on this core holds up all until it runs
		if !p.Dedicated {
			p.Share = p.Collective.Share
		}
	}
	if h.Mapped && h.HasGPU {
		p.longestPark = 2 * time.Millisecond
	}
	if h.Spin {
		p.Awake, p.Collective.Awake = math.MaxInt64, math.MaxInt64
	}
	return p
}
