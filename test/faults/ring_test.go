package faults

import (
	"math/rand/v2"
	"slices"

	"github.com/warprail/warprail/pkg/shmem"
)

// The parts of a ring's array, in words.
const (
	longest = 24 << 10 // long enough for RDMA, and for two rails

	arrived    = 0 // the last round whose data is in the receive buffer
	consumed   = 1 // the last round whose data the next PE has checked
	counter    = 2 // added to by the previous PE
	halt       = 3 // the round whose barrier is the last
	recvBuffer = 32
	sendBuffer = recvBuffer + longest
	constant   = sendBuffer + longest // for gets
	scratch    = constant + longest   // every PE puts its constant here, and does not wait
	ringSize   = scratch + longest
)

// ring is verified traffic among some PEs. All draw the same kind of round from a shared seed.
type ring struct {
	*pe
	array          *shmem.Array[uint64]
	members        []int
	next, previous int
	random         *rand.Rand
	epoch, round   int
	added          uint64
	halted         bool
}

// newRing takes a fresh array of ringSize words.
func (a *pe) newRing(array *shmem.Array[uint64], members []int, epoch int) *ring {
	i, n := slices.Index(members, a.me), len(members)
	copy(array.Local()[constant:], pattern(longest, epoch))
	return &ring{
		pe: a, array: array, members: members, next: members[(i+1)%n], previous: members[(i+n-1)%n],
		random: rand.New(rand.NewPCG(a.plan.Seed, uint64(epoch))), epoch: epoch,
	}
}

func (r *ring) signal(word int) shmem.Signal {
	return shmem.Signal{Word: r.array, Index: word, Value: uint64(r.round)}
}

func (r *ring) wait(word int) error {
	_, err := r.SignalWait(r.ctx, r.array, word, shmem.GreaterEqual, uint64(r.round))
	return err
}

// eachKind does each kind of round once, with short and long transfers.
func (r *ring) eachKind() {
	for _, n := range []int{3, longest} {
		for _, kind := range []func(int) error{r.put, r.get, r.atomic, r.burst, r.allocate} {
			r.round++
			check(kind(n))
		}
	}
	r.round++
	check(r.put(1)) // the neighbours are through, too
	check(r.Quiet(r.ctx))
	r.verify()
}

// step does a random round. The first is a put, after which the next PE has its constant.
func (r *ring) step() error {
	kinds := []func(int) error{r.put, r.put, r.get, r.atomic, r.burst, r.allocate, r.barrier}
	if len(r.members) < r.Size() {
		kinds = kinds[:len(kinds)-1]
	}
	kind, n := r.random.IntN(len(kinds)), 1+r.random.IntN([]int{8, 2 << 10, longest}[r.random.IntN(3)])
	r.round++
	if r.round == 1 {
		kind = 0
	}
	return kinds[kind](n)
}

func (r *ring) put(n int) (err error) {
	data := pattern(n, r.epoch, r.round, r.me)
	if r.round%2 == 0 {
		err = r.array.PutSignal(r.next, recvBuffer, data, r.signal(arrived))
	} else {
		copy(r.array.Local()[sendBuffer:], data)
		err = r.array.PutSignalFrom(r.next, recvBuffer, r.array, sendBuffer, n, r.signal(arrived))
	}
	if err != nil {
		return err
	}
	if err := r.wait(arrived); err != nil {
		return err
	}
	expectSame("a put", r.array.Local()[recvBuffer:][:n], pattern(n, r.epoch, r.round, r.previous))
	if err := r.Signal(r.previous, r.signal(consumed)); err != nil {
		return err
	}
	return r.wait(consumed)
}

func (r *ring) get(n int) error {
	got := make([]uint64, n)
	if err := r.array.Get(r.ctx, got, r.next, constant+longest-n); err != nil {
		return err
	}
	expectSame("a get", got, r.array.Local()[constant+longest-n:][:n])
	return nil
}

func (r *ring) atomic(n int) error {
	old, err := shmem.AtomicFetchAdd(r.ctx, r.array, r.next, counter, uint64(n))
	if err != nil {
		return err
	}
	expect(old == r.added, "wrong data in an atomic: the counter is %d, want %d", old, r.added)
	r.added += uint64(n)
	return nil
}

// burst leaves transfers in flight to every member.
func (r *ring) burst(n int) error {
	for _, rank := range r.members {
		if rank == r.me {
			continue
		}
		if err := r.array.PutFromNBI(rank, scratch, r.array, constant, n); err != nil {
			return err
		}
	}
	return nil
}

// verify checks the constant, and that each byte of scratch is the constant's or still zero.
func (r *ring) verify() {
	want := pattern(longest, r.epoch)
	expectSame("the constant", r.array.Local()[constant:][:longest], want)
	for i, word := range r.array.Local()[scratch:] {
		expect(word&^want[i] == 0, "wrong data in a burst: word %d is %#x, want %#x", i, word, want[i])
	}
}

func (r *ring) allocate(n int) error {
	fresh, err := shmem.Alloc[uint64](r.ctx, r.PE, 2*n, shmem.Host)
	if err != nil {
		return err
	}
	expectSame("new memory", fresh.Local()[n:], make([]uint64, n))
	if err := fresh.PutSignal(r.next, 0, pattern(n, r.epoch, r.round, r.me), r.signal(arrived)); err != nil {
		return err
	}
	if err := r.wait(arrived); err != nil {
		return err
	}
	expectSame("a put to new memory", fresh.Local()[:n], pattern(n, r.epoch, r.round, r.previous))
	return fresh.Free(r.ctx)
}

// barrier checks that it completes puts, and is where PE 0 passes on the command to halt.
func (r *ring) barrier(n int) error {
	if r.me == 0 && len(r.commands) > 0 && r.plan.Brief {
		r.awaitCommand("halt")
		for _, rank := range r.members {
			check(r.Signal(rank, r.signal(halt)))
		}
	}
	if err := r.array.Put(r.next, recvBuffer, pattern(n, r.epoch, r.round, r.me)); err != nil {
		return err
	}
	if err := r.Barrier(r.ctx); err != nil {
		return err
	}
	expectSame("a put before a barrier", r.array.Local()[recvBuffer:][:n], pattern(n, r.epoch, r.round, r.previous))
	if err := r.Barrier(r.ctx); err != nil {
		return err
	}
	last, err := r.SignalFetch(r.ctx, r.array, halt)
	r.halted = last == uint64(r.round)
	return err
}
