package conformance

import "github.com/warprail/warprail/pkg/shmem"

// tickets is how many tickets a lock has before their numbers wrap.
const tickets = 1 << 26

// lockWord is a lock's word on PE 0, as cuda/include/warprail/detail/lock_word.h lays it out: the
// ticket that is served, the holder's rank and the next ticket. Interfaces share a lock through it.
func lockWord(served, holder, next int64) int64 { return served | holder<<26 | next<<38 }

// lockBecomes waits until the lock in element 0 is in that state.
func lockBecomes(served, holder, next int64) step {
	return newStep(remote(opFetch, 0, 0, 1, 0)).gives(lockWord(served, holder, next)).eventually()
}

// In these cases element 0 is a lock.
var lockCases = []testCase{
	{name: "a held lock cannot be tried, and a free one can", shared: true, scripts: fixed(scripts{
		{checkpoint(), tryLock(0).gives(no), checkpoint(), checkpoint(), tryLock(0).gives(yes), checkpoint(), checkpoint(), unlock(0)},
		{lock(0), checkpoint(), tryLock(0).gives(no), checkpoint(), unlock(0), quiet(), checkpoint(), checkpoint(), tryLock(0).gives(no), checkpoint()},
		{checkpoint(), tryLock(0).gives(no), tryLock(1).gives(yes), unlock(1), checkpoint(), checkpoint(), checkpoint(), tryLock(0).gives(no), checkpoint()},
	})},
	{name: "a lock can be taken again at once", scripts: fixed(scripts{
		1: times(3, lock(0), unlock(0)).then(quiet(), tryLock(0).gives(yes), unlock(0), lock(0), unlock(0)),
	})},
	{name: "the word names the holder", scripts: fixed(scripts{2: {
		lock(0), lockBecomes(0, 2, 1), unlock(0), lockBecomes(1, 0, 1),
		tryLock(0).gives(yes), lockBecomes(1, 2, 2), tryLock(0).gives(no), unlock(0), lockBecomes(2, 0, 2),
	}})},
	{name: "a lock excludes, also as its tickets wrap", shared: true, scripts: fixed(everyPE(func(me, _ int) script {
		const rounds, start = 8, tickets - 5
		const end = (start + pes*rounds) % tickets
		s := script{p(me, 0, lockWord(start, 0, start)), barrier()}
		return s.then(times(rounds, lock(0), increment(1, 1), unlock(0))...).then(
			barrier(), g(1, 1).gives(pes*rounds), fetch(0, 0).gives(lockWord(end, 0, end)))
	}))},
	{name: "unlock completes the holder's puts", shared: true, length: long + 1, scripts: fixed(scripts{
		1: {lock(0), checkpoint(), lockBecomes(0, 1, 2), putNBI(2, 1, long, 1), unlock(0)},
		2: {checkpoint(), lock(0), holds(long, long), testAll(long, eq, 1).from(1).vector().gives(yes), unlock(0)},
	})},
	// PE 0 holds the lock, and lets PE 2 and then PE 1 ask for it. Element 2 counts the turns.
	{name: "waiters are served in order", shared: true, scripts: fixed(scripts{
		{lock(0), signal(2, 1, 1), lockBecomes(0, 0, 2), signal(1, 1, 1), lockBecomes(0, 0, 3), unlock(0), lock(0), fetchAdd(0, 2, 1).gives(2), unlock(0)},
		{wait(1, eq, 1), lock(0), fetchAdd(0, 2, 1).gives(1), unlock(0)},
		{wait(1, eq, 1), lock(0), fetchAdd(0, 2, 1).gives(0), unlock(0)},
	})},
	{name: "a free lock cannot be released", fatalInC: "shmem_clear_lock", scripts: fixed(scripts{1: {
		unlock(0).fails(shmem.ErrOutOfRange), fetch(0, 0).gives(0),
		lock(0), unlock(0), quiet(), unlock(0).fails(shmem.ErrOutOfRange), fetch(0, 0).gives(lockWord(1, 0, 1)),
	}})},
	{name: "a waiter finds its lock overwritten", shared: true, scripts: fixed(scripts{
		{lock(0), checkpoint(), lockBecomes(0, 0, 2), atomicSet(0, 0, 0), quiet(), checkpoint()},
		{checkpoint(), lock(0).fails(shmem.ErrOutOfRange), checkpoint(), lock(0), unlock(0)},
	})},
}
