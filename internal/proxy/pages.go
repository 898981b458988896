package proxy

// pages is what remains of a paged put's lists.
type pages struct{ to, from []int }

// PutPages is Put for pages of c.Length bytes: page from[i], counted from c.Local, goes to page
// to[i], counted from c.Remote. There is at least one.
func (e *Engine) PutPages(c *Transfer, to, from []int, then *Signal) error {
	return e.put(c, pages{to, from}, then)
}

// take removes the first page, and those that continue it at both ends, and returns their put.
func (l *pages) take(c *Transfer) put {
	to, from, n := l.to[0], l.from[0], 1
	for n < len(l.to) && l.to[n] == to+n && l.from[n] == from+n {
		n++
	}
	l.to, l.from = l.to[n:], l.from[n:]
	return put{
		to: c.Remote + uint64(to)*c.Length, length: uint64(n) * c.Length,
		from: Place{c.Local.Area, c.Local.Offset + uint64(from)*c.Length},
	}
}
