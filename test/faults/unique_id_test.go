package faults

import (
	"testing"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/pkg/shmem"
)

// TestUniqueIDAcrossHosts names no interface, so the id's maker must find the one that the other host reaches.
func TestUniqueIDAcrossHosts(t *testing.T) {
	overlapping(t)
	j := start(t, plan{Script: "unique id", Transport: "fabric:tcp", Size: 2, Hosts: []int{0, 1}, PeerTimeout: stepLimit})
	j.await("joined", j.all()...)
	j.close(j.all()...)
}

// joinByID forms a second job from an id, which the first one hands round.
func joinByID(a *pe) {
	box := must(shmem.Alloc[byte](a.ctx, a.PE, 128, shmem.Host))
	if a.me == 0 {
		id := must(bootstrap.NewID(""))
		for rank := range a.Size() {
			check(box.Put(rank, 0, id[:]))
		}
	}
	check(a.Barrier(a.ctx))
	group := must(bootstrap.JoinID(a.ctx, bootstrap.Options{Rank: a.me, Size: a.Size()}, [128]byte(box.Local())))
	expect(group.LocalSize() == 1 && !group.Address().IsLoopback(), "%d PEs are on the host at %v", group.LocalSize(), group.Address())
	check(a.Barrier(a.ctx))
	check(group.Leave(nil))
	a.report("joined")
}
