package collective

import "slices"

// ride makes a short call as a reduction of one vector, in the votes of a few meetings. An operation
// that only moves data ors together vectors that are zero but for each member's part. It returns
// false if the call is too long, which all members with one claim find alike.
func (t *Team) ride() bool {
	c, n, room := &t.call, t.size(), t.Engine.MaxPayload()
	length := max(c.Src.Len, c.Dst.Len)
	if c.Kind == AllToAll {
		length *= n
	}
	if c.Kind == AllToAllV || length > room*(2+n/8) {
		return false
	}
	t.vector = slices.Grow(t.vector[:0], length)[:length]
	vector, at := hostBuffer(t.vector), 0
	if !c.Kind.Reduces() {
		clear(t.vector)
	}
	switch c.Kind {
	case AllGather, AllToAll:
		at = t.Me * c.Src.Len
	case AllGatherV:
		t.offsets(t.homes, c.Recv, length)
		at = t.homes[t.Me]
	}
	if c.Kind != Broadcast || c.Root == t.Me {
		t.move(vector.part(at, c.Src.Len), c.Src)
	}
	for at = 0; at == 0 || at < length; at += room {
		t.meetWith(t.vector[at:min(at+room, length)], t.combine)
	}
	switch at = 0; c.Kind {
	case Broadcast:
		if c.Root == t.Me {
			return true
		}
	case ReduceScatter:
		at = t.Me * c.Dst.Len
	case AllToAll:
		block := c.Src.Len / n
		for from := range n {
			copy(t.vector[from*block:][:block], t.vector[(from*n+t.Me)*block:])
		}
	}
	t.move(c.Dst, vector.part(at, c.Dst.Len))
	return true
}
