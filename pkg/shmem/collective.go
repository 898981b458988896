package shmem

import (
	"github.com/warprail/warprail/internal/core/collective"
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/core/team"
)

// Collective describes one member's part in a collective call, for [Team.Do] or [Team.Start]. It can be
// used any number of times. Its arguments are checked when it runs, and it keeps the slices it is given.
//
// Elements hold no pointers, and roots and counts go by rank in the team. A destination and a source
// must not overlap, except in the way that each function calls in place.
type Collective struct{ untyped team.Collective }

func moving[T any](kind collective.Kind, dst, src *Span[T], op Op, root int, recv, send []int) Collective {
	return Collective{team.Collective{
		Form: team.Data, Kind: kind, Element: elementOf[T](), Dst: memref.Ref(*dst), Src: memref.Ref(*src),
		Op: team.Op(op), Root: root, Recv: recv, Send: send,
	}}
}

func elementOf[T any]() team.Element {
	switch any((*T)(nil)).(type) {
	case *Float16:
		return team.Float16
	case *BFloat16:
		return team.BFloat16
	}
	return team.ElementFor[T]()
}

// Barrier is [Team.Barrier] as a Collective.
func Barrier() Collective { return Collective{team.Collective{Form: team.Barrier}} }

// Sync is [Team.Sync] as a Collective.
func Sync() Collective { return Collective{team.Collective{Form: team.Sync}} }

// Broadcast copies the root's data to every other member's.
func Broadcast[T any](data Span[T], root int) Collective {
	return moving(collective.Broadcast, &data, &data, 0, root, nil, nil)
}

// Reduce combines the members' src, element by element, into the root's dst. The others' dst is
// ignored. In place, dst is src.
func Reduce[T any](dst, src Span[T], op Op, root int) Collective {
	return moving(collective.Reduce, &dst, &src, op, root, nil, nil)
}

// AllReduce is Reduce into every member's dst. All get the same bits, in every run with the same team
// and hosts. In place, dst is src.
func AllReduce[T any](dst, src Span[T], op Op) Collective {
	return moving(collective.AllReduce, &dst, &src, op, 0, nil, nil)
}

// ReduceScatter combines the members' src, which has a block as long as dst for each, and leaves block
// i of the result in member i's dst. In place, dst is the member's own block of src.
func ReduceScatter[T any](dst, src Span[T], op Op) Collective {
	return moving(collective.ReduceScatter, &dst, &src, op, 0, nil, nil)
}

// ReduceScatterV is ReduceScatter where block i has counts[i] elements. All give the same counts, and the
// blocks fill src.
func ReduceScatterV[T any](dst, src Span[T], op Op, counts []int) Collective {
	return moving(collective.ReduceScatterV, &dst, &src, op, 0, nil, counts)
}

// Gather fills the root's dst with all members' src, in the order of their ranks. The others' dst is
// ignored. In place, the root's src is its own block of dst.
func Gather[T any](dst, src Span[T], root int) Collective {
	return moving(collective.Gather, &dst, &src, 0, root, nil, nil)
}

// Scatter copies block i of the root's src to member i's dst. The others' src is ignored. In place, the
// root's dst is its own block of src.
func Scatter[T any](dst, src Span[T], root int) Collective {
	return moving(collective.Scatter, &dst, &src, 0, root, nil, nil)
}

// AllGather fills every member's dst with all members' src, in the order of their ranks. In place,
// src is the member's own block of dst.
func AllGather[T any](dst, src Span[T]) Collective {
	return moving(collective.AllGather, &dst, &src, 0, 0, nil, nil)
}

// AllGatherV is AllGather where member i's src has counts[i] elements. All give the same counts.
func AllGatherV[T any](dst, src Span[T], counts []int) Collective {
	return moving(collective.AllGatherV, &dst, &src, 0, 0, counts, nil)
}

// AllToAll sends block j of member i's src to block i of member j's dst. Each has one equal block for
// every member. In place, dst is src.
func AllToAll[T any](dst, src Span[T]) Collective {
	return moving(collective.AllToAll, &dst, &src, 0, 0, nil, nil)
}

// AllToAllV is AllToAll where block i of dst has recvCounts[i] elements, and block j of src has
// sendCounts[j]. The blocks fill their spans. In place, dst is src and the counts are equal.
func AllToAllV[T any](dst, src Span[T], recvCounts, sendCounts []int) Collective {
	return moving(collective.AllToAllV, &dst, &src, 0, 0, recvCounts, sendCounts)
}
