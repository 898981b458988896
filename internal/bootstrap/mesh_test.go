package bootstrap

import (
	"bytes"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
)

var (
	storms    = flag.Int("storms", 6, "seeds for TestRandomFaults")
	crowdSize = flag.Int("crowd", 48, "members in TestTheEndOfAJobIsCheap")
)

// silence is the tests' Patience.
const silence = 1500 * time.Millisecond

// sideBySide runs cases that mostly wait, more at once than t.Parallel would.
func sideBySide(t *testing.T, cases map[string]func(*testing.T)) {
	var running sync.WaitGroup
	for name, run := range cases {
		running.Go(func() { t.Run(name, run) })
	}
	running.Wait()
}

// With no Patience, no wait for silence can stand in for the news of a death.
func TestDeathsAreHeardWhoeverElseHasGone(t *testing.T) {
	die := func(r *rig, survivors []int, victims ...int) {
		r.Helper()
		r.kill(victims...)
		r.want(survivors, goneDied, victims...)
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
			r.want(rest[:4], goneLeft, 0)
			r.wantTogether(rest[:4])
		},
		"all hubs, their heirs and another at once": func(t *testing.T) {
			r := newRig(t, 12, 0, false)
			die(r, r.line[7:11], append(r.line[:7:7], r.line[11])...)
			r.wantTogether(r.line[7:11])
		},
		"while two hubs are paused": func(t *testing.T) {
			r := newRig(t, 6, 0, false)
			r.pause(r.line[:2]...)
			die(r, r.line[2:5], r.line[5])
			r.resume(r.line[:2]...)
			r.wantTogether(r.line[:5])
		},
		"while the hubs' heirs are paused": func(t *testing.T) {
			r := newRig(t, 9, 0, false)
			r.pause(r.line[3:6]...)
			die(r, r.line[6:8], append(r.line[:3:3], r.line[8])...)
			r.resume(r.line[3:6]...)
			r.want(r.line[3:6], goneDied, r.line[8])
			r.wantTogether(r.line[3:8])
		},
	})
}

func TestSilence(t *testing.T) {
	cases := map[string]func(*testing.T){
		"a short pause or cut loses nobody": func(t *testing.T) {
			r := newRig(t, 4, silence, true)
			r.pause(r.line[0])
			r.cutOff(r.line[1])
			r.wait(doubtTicks+2, r.line[2])
			r.resume(r.line[0])
			r.heal()
			r.wait(patienceTicks, r.line[2])
			r.wantTogether(r.line)
		},
		"a suspended job loses nobody": func(t *testing.T) {
			r := newRig(t, 4, silence, false)
			r.pause(r.line...)
			time.Sleep(silence * 3 / 2)
			for _, rank := range r.line {
				r.resume(rank)
				time.Sleep(silence / 20)
			}
			r.wantTogether(r.line)
		},
		"a busy member is not silent": func(t *testing.T) {
			r := newRig(t, 2, silence, false)
			r.members[1].Serve(func([]byte) []byte {
				time.Sleep(silence * 3 / 2)
				return []byte("late")
			})
			if got := r.members[0].Ask(within(t, patience), nil); string(got[1]) != "late" {
				t.Errorf("got %q", got)
			}
			r.wantTogether(r.line)
		},
		"it ends a round": func(t *testing.T) {
			r := newRig(t, 3, silence, false)
			r.pause(0)
			_, err := r.members[1].AllGather(within(t, patience), nil)
			wantError(t, err, errs.ErrPeerLost, 0, "silent for 1.5s")
		},
	}
	for name, choose := range map[string]func(line []int) []int{
		"a hub":            func(line []int) []int { return line[:1] },
		"the last in line": func(line []int) []int { return line[4:] },
		"all hubs":         func(line []int) []int { return line[:3] },
	} {
		cases["paused: "+name] = func(t *testing.T) {
			r := newRig(t, 5, silence, false)
			victims := choose(r.line)
			rest := r.except(victims...)
			r.takes(rest[0], patienceTicks*3/4, 2*patienceTicks, func() {
				r.pause(victims...)
				r.want(rest, goneSilent, victims...)
			})
			r.takes(rest[0], 0, patienceTicks, func() {
				r.resume(victims...)
				r.want(victims, anyLoss, rest...)
			})
			r.wantTogether(rest)
		}
		cases["cut off: "+name] = func(t *testing.T) {
			r := newRig(t, 5, silence, true)
			victims := choose(r.line)
			rest := r.except(victims...)
			r.takes(rest[0], patienceTicks*3/4, 2*patienceTicks, func() {
				r.cutOff(victims...)
				r.want(rest, goneSilent, victims...)
			})
			r.heal()
			r.want(victims, anyLoss, rest...)
			r.wantTogether(rest)
		}
	}
	cases["all but the last of a long line are paused"] = func(t *testing.T) {
		r := newRig(t, 24, silence, false)
		r.takes(r.line[23], patienceTicks*3/4, 2*patienceTicks, func() {
			r.pause(r.line[:23]...)
			r.want(r.line[23:], goneSilent, r.line[:23]...)
		})
	}
	cases["each side of a partition holds together"] = func(t *testing.T) {
		r := newRig(t, 5, silence, true)
		side := []int{r.line[0], r.line[4]}
		r.cutOff(side...)
		r.want(side, goneSilent, r.except(side...)...)
		r.want(r.except(side...), goneSilent, side...)
		r.heal()
		r.wantTogether(side)
		r.wantTogether(r.except(side...))
	}
	cases["a hub that comes back to some takes nobody with it"] = func(t *testing.T) {
		r := newRig(t, 4, silence, true)
		hub, apart := r.line[0], r.line[1]
		r.cutOff(hub)
		r.wait(doubtTicks+4, r.line...)
		r.sever(func(a, b int) bool { return min(a, b) == min(hub, apart) && max(a, b) == max(hub, apart) })
		r.want(r.line[1:], goneSilent, hub)
		r.wait(doubtTicks, r.line[2])
		r.wantTogether(r.line[1:])
	}
	sideBySide(t, cases)
}

func TestNotesArrive(t *testing.T) {
	sideBySide(t, map[string]func(*testing.T){
		"when the hubs leave one by one": func(t *testing.T) {
			r := newRig(t, 10, 0, false)
			for _, rank := range r.line[:9] {
				r.leave(rank)
			}
			r.want(r.line[9:], goneLeft, r.line[:9]...)
		},
		"when every hub is paused, and then dies": func(t *testing.T) {
			r := newRig(t, 7, silence, false)
			r.pause(r.line[:3]...)
			r.leave(r.line[6])
			r.kill(r.line[:3]...)
			r.want(r.line[3:6], goneLeft, r.line[6])
			r.want(r.line[3:6], anyLoss, r.line[:3]...)
		},
		"at a member that is paused while all others leave": func(t *testing.T) {
			r := newRig(t, 7, 0, false)
			r.pause(r.line[6])
			r.leave(r.line[:3]...)
			r.leave(r.line[3:6]...)
			r.resume(r.line[6])
			r.want(r.line[6:], goneLeft, r.line[:6]...)
		},
		"or Leave gives up on a member that is cut off": func(t *testing.T) {
			r := newRig(t, 5, 0, true)
			r.cutOff(r.line[4])
			r.leave(r.line[4], r.line[0])
			r.want(r.line[1:4], goneLeft, r.line[0])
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
		r.want(order[size-1:], goneLeft, order[:size-1]...)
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
	rest := slices.Clone(r.line)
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
	r.want(rest, goneLeft, left...)
	r.want(rest, goneDied, killed...)
	r.want(rest, goneSilent, paused...)
	r.resume(paused...)
	r.want(paused, anyLoss, rest...)
	r.wantTogether(rest)
}

func TestAsk(t *testing.T) {
	bothKinds(t, 7, func(t *testing.T, groups []Group) {
		stuck := make(chan struct{})
		defer close(stuck)
		for _, g := range groups[:4] {
			g.Serve(func(question []byte) []byte { return append(question, byte(g.Rank())) })
		}
		groups[4].Serve(func([]byte) []byte { return make([]byte, MaxAnswer+1) })
		leave(t, groups[0])
		want := [][]byte{nil, {9, 1}, {9, 2}, {9, 3}, make([]byte, MaxAnswer), {}, {}}
		same := func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
		together(6, func(i int) {
			ctx := within(t, patience)
			if got := groups[1+i].Ask(ctx, []byte{9}); !slices.EqualFunc(got, want, same) || ctx.Err() != nil {
				t.Errorf("rank %d got %.8x", 1+i, got)
			}
		})
		groups[6].Serve(func([]byte) []byte { <-stuck; return nil })
		if got := groups[1].Ask(within(t, 50*time.Millisecond), nil); got[6] != nil {
			t.Errorf("got %q from a member that is stuck", got[6])
		}
		time.AfterFunc(10*time.Millisecond, func() { _ = groups[6].Leave(nil) })
		ctx := within(t, patience)
		if got := groups[1].Ask(ctx, nil); got[6] != nil || ctx.Err() != nil {
			t.Errorf("got %q, %v from a member that left", got[6], ctx.Err())
		}
	})
}
