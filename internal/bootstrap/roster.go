package bootstrap

import (
	"crypto/subtle"
	"math/rand/v2"
	"net/netip"
	"slices"
)

// roster is what every member knows of the mesh from the start.
type roster struct {
	doors []netip.AddrPort // by rank
	line  []int            // the ranks, in the order in which they become hubs
	place []int            // by rank: the index in line
}

// newRoster draws a random line in which the hosts take turns, so that hubs seldom go together.
func newRoster(doors []netip.AddrPort, hosts []string) roster {
	line, turn, seen := rand.Perm(len(doors)), make([]int, len(doors)), make(map[string]int)
	for _, rank := range line {
		turn[rank] = seen[hosts[rank]]
		seen[hosts[rank]]++
	}
	slices.SortStableFunc(line, func(a, b int) int { return turn[a] - turn[b] })
	r := roster{doors, line, make([]int, len(doors))}
	for i, rank := range line {
		r.place[rank] = i
	}
	return r
}

func (r roster) frame() []byte {
	line, doors := make([]uint64, len(r.line)), make([][]byte, len(r.line))
	for i, rank := range r.line {
		line[i] = uint64(rank)
		doors[i], _ = r.doors[i].MarshalBinary() // cannot fail
	}
	return frame(kindRoster, line, doors...)
}

func readRoster(msg message, size int) (roster, error) {
	if len(msg.nums) < size || len(msg.blobs) < size {
		return roster{}, msg.unexpected()
	}
	r := roster{make([]netip.AddrPort, size), make([]int, size), slices.Repeat([]int{-1}, size)}
	for i, rank := range msg.nums[:size] {
		var ok bool
		if r.doors[i], ok = readDoor(msg.blobs[i]); !ok || rank >= uint64(size) || r.place[rank] >= 0 {
			return roster{}, msg.unexpected()
		}
		r.line[i], r.place[rank] = int(rank), i
	}
	return r, nil
}

func readDoor(b []byte) (at netip.AddrPort, ok bool) {
	err := at.UnmarshalBinary(b)
	return at, err == nil && at.IsValid() && len(b) <= 64
}

// seal hides the mesh's key under a guest's token, and a second time gives it back. The salt is new
// for each job.
func seal(key []byte, token string, salt []byte) []byte {
	pad := prove(token, "seal", salt)
	return pad[:subtle.XORBytes(pad, pad, key)]
}
