package bootstrap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// within returns a context that ends after d.
func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), d)
	t.Cleanup(cancel)
	return ctx
}

const waitLimit = 20 * time.Second

// listen opens a loopback port.
func listen(t *testing.T) net.Listener {
	l, err := net.Listen("tcp", "127.0.0.2:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

// freeAddress is off 127.0.0.1, so that a test can tell the rendezvous's address from the default one.
func freeAddress(t *testing.T) string { return testenv.RendezvousAt(t, [4]byte{127, 0, 0, 2}) }

func options(address string, rank, size int) Options {
	return Options{Rank: rank, Size: size, Rendezvous: address, Token: "the job's secret"}
}

// together runs f for 0 to n-1 at once.
func together(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

func joinAll(t *testing.T, address string, size int) []Group {
	groups, failures := make([]Group, size), make([]error, size)
	together(size, func(rank int) {
		groups[rank], failures[rank] = Join(within(t, waitLimit), options(address, rank, size))
	})
	if err := errors.Join(failures...); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { together(size, func(rank int) { leave(t, groups[rank]) }) })
	return groups
}

func leave(t *testing.T, groups ...Group) {
	for _, g := range groups {
		if err := g.Leave(nil); err != nil {
			t.Error(err)
		}
	}
}

// bothKinds runs a test on a job in one process, and on one over TCP.
func bothKinds(t *testing.T, size int, test func(*testing.T, []Group)) {
	t.Run("process", func(t *testing.T) { test(t, InProcess(size)) })
	t.Run("tcp", func(t *testing.T) { test(t, joinAll(t, freeAddress(t), size)) })
}

const noPeer = -1

func wantError(t *testing.T, err, sentinel error, rank int, text string) {
	t.Helper()
	peer, named := errors.AsType[*errs.PeerError](err)
	if !errors.Is(err, sentinel) || !strings.Contains(err.Error(), text) || (rank != noPeer && (!named || peer.Rank != rank)) {
		t.Errorf("got %v; want %v for rank %d, with %q", err, sentinel, rank, text)
	}
}

// gather checks one round, to which each rank gives a record of at least size bytes.
func gather(t *testing.T, g Group, round, size int) bool {
	record := func(rank int) []byte {
		return append(bytes.Repeat([]byte{byte(rank)}, size), fmt.Sprint(round, rank)...)
	}
	parts, err := g.AllGather(within(t, waitLimit), record(g.Rank()))
	if err != nil || len(parts) != g.Size() {
		t.Errorf("rank %d, round %d: %d parts, %v", g.Rank(), round, len(parts), err)
		return false
	}
	for rank, part := range parts {
		if !bytes.Equal(part, record(rank)) {
			t.Errorf("rank %d, round %d: wrong part from rank %d", g.Rank(), round, rank)
			return false
		}
		clear(part) // the result is the caller's own
	}
	return true
}

// contributeOnly takes part in a round without waiting for it.
func contributeOnly(g Group, part []byte) ([][]byte, error) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return g.AllGather(ctx, part)
}

func nextDeparture(t *testing.T, g Group) Departure {
	t.Helper()
	select {
	case d := <-g.Departures():
		return d
	case <-time.After(waitLimit):
		t.Fatalf("rank %d saw no departure", g.Rank())
		return Departure{}
	}
}

func TestRoundsWithRandomDelaysAndStrayClients(t *testing.T) {
	bothKinds(t, 4, func(t *testing.T, groups []Group) {
		for _, g := range groups {
			if n := g.(*member).mesh; n != nil { // strays at the only listeners that a running job has
				at := n.Listener.Addr().String()
				dial(t, at)
				_ = dial(t, at).Close()
				_, _ = dial(t, at).Write([]byte("GET / HTTP/1.1\r\n\r\n"))
				wantError(t, protocol.Handshake(dial(t, at), "another job's", protocol.NewHello(0, 0, "")), protocol.ErrWrongToken, noPeer, "")
			}
		}
		together(4, func(rank int) {
			g, random := groups[rank], rand.New(rand.NewPCG(1, uint64(rank)))
			if g.Rank() != rank || g.Size() != 4 || g.LocalRank() != rank || g.LocalSize() != 4 || g.Address() != loopback {
				t.Errorf("rank %d is %d of %d, local rank %d, at %v", rank, g.Rank(), g.Size(), g.LocalRank(), g.Address())
			}
			for round := 0; round < 1000 && gather(t, g, round, round%100); round++ {
				if random.IntN(20) == 0 {
					time.Sleep(time.Duration(random.IntN(1000)) * time.Microsecond)
				}
			}
		})
	})
}

func TestLeavingAtOnceLosesNoResult(t *testing.T) {
	bothKinds(t, 8, func(t *testing.T, groups []Group) {
		together(8, func(rank int) {
			gather(t, groups[rank], 0, MaxPart-8)
			leave(t, groups[rank])
		})
	})
}

func TestLeave(t *testing.T) {
	for _, leaver := range []int{0, 2} {
		bothKinds(t, 3, func(t *testing.T, groups []Group) {
			waiting := make(chan error)
			go func() {
				_, err := groups[1].AllGather(within(t, waitLimit), nil)
				waiting <- err
			}()
			if err := errors.Join(groups[leaver].Leave([]byte("bye")), groups[leaver].Leave([]byte("again"))); err != nil {
				t.Fatal(err)
			}
			wantError(t, <-waiting, errs.ErrPeerLost, leaver, "left the job")
			for rank, g := range groups {
				_, err := g.AllGather(within(t, waitLimit), nil)
				if rank == leaver {
					wantError(t, err, errs.ErrClosed, noPeer, "")
					if d, open := <-g.Departures(); open {
						t.Errorf("after Leave: %+v", d)
					}
					continue
				}
				wantError(t, err, errs.ErrPeerLost, leaver, "left the job")
				if d := nextDeparture(t, g); d.Rank != leaver || string(d.Note) != "bye" || d.Err != nil {
					t.Errorf("rank %d saw %+v", rank, d)
				}
			}
		})
	}
}

func TestLeaveEndsOwnWait(t *testing.T) {
	bothKinds(t, 2, func(t *testing.T, groups []Group) {
		time.AfterFunc(10*time.Millisecond, func() { _ = groups[1].Leave(nil) })
		_, err := groups[1].AllGather(within(t, waitLimit), nil)
		wantError(t, err, errs.ErrClosed, noPeer, "")
	})
}

func TestContributionOutlivesItsMember(t *testing.T) {
	bothKinds(t, 3, func(t *testing.T, groups []Group) {
		_, err := contributeOnly(groups[2], []byte("0 2"))
		wantError(t, err, context.Canceled, noPeer, "")
		leave(t, groups[2])
		nextDeparture(t, groups[1])
		together(2, func(rank int) {
			gather(t, groups[rank], 0, 0)
			_, err := groups[rank].AllGather(within(t, waitLimit), nil)
			wantError(t, err, errs.ErrPeerLost, 2, "")
		})
	})
}

func TestTimeoutNamesTheMissingAndKeepsRoundsInStep(t *testing.T) {
	bothKinds(t, 5, func(t *testing.T, groups []Group) {
		_, err := groups[2].AllGather(within(t, 10*time.Millisecond), []byte("0 2"))
		wantError(t, err, errs.ErrTimeout, 0, "ranks 0-1, 3-4 never came")
		_, err = groups[0].AllGather(within(t, 10*time.Millisecond), []byte("0 0"))
		wantError(t, err, context.DeadlineExceeded, 1, "ranks 1, 3-4 never came")
		together(5, func(rank int) {
			if rank != 0 && rank != 2 {
				gather(t, groups[rank], 0, 0)
			}
			gather(t, groups[rank], 1, 0)
		})
	})
}

func TestOversizedPart(t *testing.T) {
	g := InProcess(1)[0]
	_, err := g.AllGather(t.Context(), make([]byte, MaxPart+1))
	wantError(t, err, errs.ErrOutOfRange, noPeer, "at most 262144")
	gather(t, g, 0, 0)
	wantError(t, g.Leave(make([]byte, MaxPart+1)), errs.ErrOutOfRange, noPeer, "")
}

// In any order of calls, a round completes exactly when all have contributed, and fails exactly
// when one has gone without.
func TestAnyOrderOfContributingAndLeaving(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(1, 4).Draw(t, "size")
		groups, given, gone := InProcess(size), make([]int, size), make([]bool, size)
		for range 30 {
			rank := rapid.IntRange(0, size-1).Draw(t, "rank")
			if rapid.IntRange(0, 15).Draw(t, "action") == 7 {
				_ = groups[rank].Leave(nil)
				gone[rank] = true
				continue
			}
			round := given[rank]
			var want error
			for other := range size {
				switch {
				case other == rank || given[other] > round:
				case gone[other]:
					want = errs.ErrPeerLost
				case want == nil:
					want = context.Canceled
				}
			}
			if gone[rank] {
				want = errs.ErrClosed
			}
			parts, err := contributeOnly(groups[rank], []byte{byte(rank), byte(round)})
			if !errors.Is(err, want) {
				t.Fatalf("rank %d, round %d: got %v, want %v", rank, round, err, want)
			}
			for from, part := range parts {
				if !bytes.Equal(part, []byte{byte(from), byte(round)}) {
					t.Fatalf("round %d gave %v", round, parts)
				}
			}
			if err == nil || errors.Is(err, context.Canceled) {
				given[rank]++
			}
		}
	})
}

func TestQuery(t *testing.T) {
	bothKinds(t, 7, func(t *testing.T, groups []Group) {
		stuck := make(chan struct{})
		defer close(stuck)
		for _, g := range groups[:4] {
			g.Serve(func(request []byte) []byte { return append(request, byte(g.Rank())) })
		}
		groups[4].Serve(func([]byte) []byte { return make([]byte, MaxQueryPayload+1) })
		leave(t, groups[0])
		want := [][]byte{nil, {9, 1}, {9, 2}, {9, 3}, make([]byte, MaxQueryPayload), {}, {}}
		same := func(a, b []byte) bool { return bytes.Equal(a, b) && (a == nil) == (b == nil) }
		together(6, func(i int) {
			ctx := within(t, waitLimit)
			if got := groups[1+i].Query(ctx, []byte{9}); !slices.EqualFunc(got, want, same) || ctx.Err() != nil {
				t.Errorf("rank %d got %.8x", 1+i, got)
			}
		})
		groups[6].Serve(func([]byte) []byte { <-stuck; return nil })
		if got := groups[1].Query(within(t, 50*time.Millisecond), nil); got[6] != nil {
			t.Errorf("got %q from a member that is stuck", got[6])
		}
		time.AfterFunc(10*time.Millisecond, func() { _ = groups[6].Leave(nil) })
		ctx := within(t, waitLimit)
		if got := groups[1].Query(ctx, nil); got[6] != nil || ctx.Err() != nil {
			t.Errorf("got %q, %v from a member that left", got[6], ctx.Err())
		}
	})
}

func TestLongListOfMissingRanksIsShortened(t *testing.T) {
	var odd []uint64
	for rank := range uint64(2048) {
		odd = append(odd, 2*rank+1)
	}
	if got := neverCame(odd); !strings.HasSuffix(got, "61, 63 and 2016 more never came") {
		t.Error(got)
	}
}
