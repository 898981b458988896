package membership

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var (
	storms    = flag.Int("storms", 6, "seeds for TestRandomFaults")
	crowdSize = flag.Int("crowd", 48, "members in TestTheEndOfAJobIsCheap")
)

// silence is the tests' peer timeout.
const silence = 1500 * time.Millisecond

// sideBySide runs cases that mostly wait, more at once than t.Parallel would.
func sideBySide(t *testing.T, cases map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, run := range cases {
		running.Go(func() { t.Run(name, run) })
	}
	running.Wait()
}

// With no peer timeout, no wait for silence can stand in for the notice of a death.
func TestDeathsAreHeardWhoeverElseHasGone(t *testing.T) {
	die := func(r *rig, survivors []int, victims ...int) {
		r.Helper()
		r.kill(victims...)
		r.want(survivors, causeDied, victims...)
	}
	sideBySide(t, map[string]func(*testing.T){
		"rank 0, then each hub in turn": func(t *testing.T) {
			r := newRig(t, 8, 0, false)
			order := append([]int{0}, r.except(0)...)
			for i, victim := range order[:7] {
				die(r, order[i+1:], victim)
			}
		},
		"after rank 0 has left": func(t *testing.T) {
			r := newRig(t, 6, 0, false)
			r.leave(0)
			rest := r.except(0)
			die(r, rest[:4], rest[4])
			r.want(rest[:4], causeLeft, 0)
			r.wantTogether(rest[:4])
		},
		"all hubs, their successors and another at once": func(t *testing.T) {
			r := newRig(t, 12, 0, false)
			die(r, r.order[7:11], append(r.order[:7:7], r.order[11])...)
			r.wantTogether(r.order[7:11])
		},
		"while two hubs are paused": func(t *testing.T) {
			r := newRig(t, 6, 0, false)
			r.pause(r.order[:2]...)
			die(r, r.order[2:5], r.order[5])
			r.resume(r.order[:2]...)
			r.wantTogether(r.order[:5])
		},
		"while the hubs' successors are paused": func(t *testing.T) {
			r := newRig(t, 9, 0, false)
			r.pause(r.order[3:6]...)
			die(r, r.order[6:8], append(r.order[:3:3], r.order[8])...)
			r.resume(r.order[3:6]...)
			r.want(r.order[3:6], causeDied, r.order[8])
			r.wantTogether(r.order[3:8])
		},
	})
}

func TestSilence(t *testing.T) {
	cases := map[string]func(*testing.T){
		"a short pause or cut loses nobody": func(t *testing.T) {
			r := newRig(t, 4, silence, true)
			r.pause(r.order[0])
			r.cutOff(r.order[1])
			r.wait(doubtTicks+2, r.order[2])
			r.resume(r.order[0])
			r.heal()
			r.wait(timeoutTicks, r.order[2])
			r.wantTogether(r.order)
		},
		"a suspended job loses nobody": func(t *testing.T) {
			r := newRig(t, 4, silence, false)
			r.pause(r.order...)
			time.Sleep(silence * 3 / 2)
			for _, rank := range r.order {
				r.resume(rank)
				time.Sleep(silence / 20)
			}
			r.wantTogether(r.order)
		},
		"a busy member is not silent": func(t *testing.T) {
			r := newRig(t, 2, silence, false)
			r.members[1].serve(func([]byte) []byte {
				time.Sleep(silence * 3 / 2)
				return []byte("late")
			})
			if got := r.members[0].query(nil); string(got[1]) != "late" {
				t.Errorf("got %q", got)
			}
			r.wantTogether(r.order)
		},
	}
	for name, choose := range map[string]func(order []int) []int{
		"a hub":                     func(order []int) []int { return order[:1] },
		"the last in the hub order": func(order []int) []int { return order[4:] },
		"all hubs":                  func(order []int) []int { return order[:3] },
	} {
		cases["paused: "+name] = func(t *testing.T) {
			r := newRig(t, 5, silence, false)
			victims := choose(r.order)
			rest := r.except(victims...)
			r.takes(rest[0], timeoutTicks*3/4, 2*timeoutTicks, func() {
				r.pause(victims...)
				r.want(rest, causeSilent, victims...)
			})
			r.takes(rest[0], 0, timeoutTicks, func() {
				r.resume(victims...)
				r.want(victims, anyLoss, rest...)
			})
			r.wantTogether(rest)
		}
		cases["cut off: "+name] = func(t *testing.T) {
			r := newRig(t, 5, silence, true)
			victims := choose(r.order)
			rest := r.except(victims...)
			r.takes(rest[0], timeoutTicks*3/4, 2*timeoutTicks, func() {
				r.cutOff(victims...)
				r.want(rest, causeSilent, victims...)
			})
			r.heal()
			r.want(victims, anyLoss, rest...)
			r.wantTogether(rest)
		}
	}
	cases["all but the last of many are paused"] = func(t *testing.T) {
		r := newRig(t, 24, silence, false)
		r.takes(r.order[23], timeoutTicks*3/4, 2*timeoutTicks, func() {
			r.pause(r.order[:23]...)
			r.want(r.order[23:], causeSilent, r.order[:23]...)
		})
	}
	cases["each side of a partition holds together"] = func(t *testing.T) {
		r := newRig(t, 5, silence, true)
		side := []int{r.order[0], r.order[4]}
		r.cutOff(side...)
		r.want(side, causeSilent, r.except(side...)...)
		r.want(r.except(side...), causeSilent, side...)
		r.heal()
		r.wantTogether(side)
		r.wantTogether(r.except(side...))
	}
	cases["a hub that comes back to some takes nobody with it"] = func(t *testing.T) {
		r := newRig(t, 4, silence, true)
		hub, apart := r.order[0], r.order[1]
		r.cutOff(hub)
		r.wait(doubtTicks+4, r.order...)
		r.sever(func(a, b int) bool { return min(a, b) == min(hub, apart) && max(a, b) == max(hub, apart) })
		r.want(r.order[1:], causeSilent, hub)
		r.wait(doubtTicks, r.order[2])
		r.wantTogether(r.order[1:])
	}
	sideBySide(t, cases)
}

func TestNotesArrive(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"when the hubs leave one by one": func(t *testing.T) {
			r := newRig(t, 10, 0, false)
			for _, rank := range r.order[:9] {
				r.leave(rank)
			}
			r.want(r.order[9:], causeLeft, r.order[:9]...)
		},
		"when every hub is paused, and then dies": func(t *testing.T) {
			r := newRig(t, 7, silence, false)
			r.pause(r.order[:3]...)
			r.leave(r.order[6])
			r.kill(r.order[:3]...)
			r.want(r.order[3:6], causeLeft, r.order[6])
			r.want(r.order[3:6], anyLoss, r.order[:3]...)
		},
		"at a member that is paused while all others leave": func(t *testing.T) {
			r := newRig(t, 7, 0, false)
			r.pause(r.order[6])
			r.leave(r.order[:3]...)
			r.leave(r.order[3:6]...)
			r.resume(r.order[6])
			r.want(r.order[6:], causeLeft, r.order[:6]...)
		},
		"or Leave gives up on a member that is cut off": func(t *testing.T) {
			r := newRig(t, 5, 0, true)
			r.cutOff(r.order[4])
			r.leave(r.order[4], r.order[0])
			r.want(r.order[1:4], causeLeft, r.order[0])
		},
	})
}

func TestTheEndOfAJobIsCheap(t *testing.T) {
	size := *crowdSize
	for _, spread := range []time.Duration{1, 200 * time.Millisecond} {
		r := newRig(t, size, 0, false)
		order, before, start := rand.Perm(size), r.dials.Load(), time.Now()
		together(size-1, func(i int) {
			time.Sleep(rand.N(spread))
			r.leave(order[i])
		})
		r.want(order[size-1:], causeLeft, order[:size-1]...)
		dials := r.dials.Load() - before
		t.Logf("%d members took %d connections to start, and %d to leave in %v", size, before, dials, time.Since(start))
		if dials > int64(30*size) {
			t.Error("too many connections")
		}
		r.mu.Lock()
		for observer, seen := range r.seen {
			for _, d := range seen {
				if d.Err != nil {
					t.Errorf("rank %d heard %v", observer, d.Err)
				}
			}
		}
		r.mu.Unlock()
	}
}

// Members are killed, paused and leave at random, closely enough to meet each other's hand-overs.
func TestRandomFaults(t *testing.T) {
	const atOnce = 6
	for first := 0; first < *storms; first += atOnce {
		cases := map[string]func(*testing.T){}
		for seed := first; seed < min(first+atOnce, *storms); seed++ {
			cases[fmt.Sprint(seed)] = func(t *testing.T) { storm(t, rand.New(rand.NewPCG(uint64(seed), 0))) }
		}
		sideBySide(t, cases)
	}
}

func storm(t *testing.T, random *rand.Rand) {
	r := newRig(t, 4+random.IntN(7), silence, false)
	rest := slices.Clone(r.order)
	var killed, paused, left []int
	var leaving sync.WaitGroup
	defer leaving.Wait()
	for range 1 + random.IntN(len(rest)-1) {
		i := random.IntN(1 + random.IntN(len(rest))) // mostly hubs
		rank := rest[i]
		rest = slices.Delete(rest, i, i+1)
		switch random.IntN(5) {
		case 0:
			r.pause(rank)
			paused = append(paused, rank)
		case 1, 2:
			r.kill(rank)
			killed = append(killed, rank)
		default:
			leaving.Go(func() { r.leave(rank) })
			left = append(left, rank)
		}
		time.Sleep(time.Duration(random.IntN(1<<random.IntN(17))) * time.Microsecond)
	}
	t.Logf("killed %v, paused %v, left %v", killed, paused, left)
	r.want(rest, causeLeft, left...)
	r.want(rest, causeDied, killed...)
	r.want(rest, causeSilent, paused...)
	r.resume(paused...)
	r.want(paused, anyLoss, rest...)
	r.wantTogether(rest)
}

// A member without descriptors loses a hub, and can reach none in its place.
func TestMemberThatCannotDialHasNobodyElseTakenForLost(t *testing.T) {
	const size = 6
	r := newRig(t, size, silence, false)
	hub, next, starved := r.order[0], r.order[hubs], r.order[size-1]
	var refused atomic.Int64
	for _, pair := range [][2]int{{starved, next}, {next, starved}} {
		n := r.members[pair[0]].Mesh
		n.locked(func() {
			n.connector.dialTCP = func(ctx context.Context, to int, at netip.AddrPort) (net.Conn, error) {
				if to != pair[1] {
					return dialTCP(ctx, to, at)
				}
				refused.Add(1)
				return nil, fmt.Errorf("dial: %w", os.NewSyscallError("socket", unix.EMFILE))
			}
		})
	}
	r.kill(hub)
	r.want(r.except(hub), causeDied, hub)
	r.until("a dial has failed", func() bool { return refused.Load() > 0 })
	r.wait(lostTicks+2*pingTicks+minDialTicks, starved, next)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, rank := range r.except(hub) {
		if len(r.seen[rank]) != 1 {
			t.Errorf("rank %d heard %+v; the hub order is %v", rank, r.seen[rank], r.order)
		}
	}
}
