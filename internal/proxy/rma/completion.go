package rma

// Completion counts what a blocking call still waits for: the fragments of a put that have yet to read
// their source, or the parts of a get that have yet to come. A call that does not block passes nil.
type Completion struct {
	// Listener, if set, is told when nothing is pending any more. It holds one count of its own while the
	// call is being admitted.
	Listener interface{ Completed() }
	// Failed says that the peer was gone before a get's data or an atomic's old value came.
	Failed bool
	// Abandoned says that nobody waits any more, and that the destination may be in other use.
	Abandoned bool

	pending int
}

// Pending reports whether the call still waits for something.
func (c *Completion) Pending() bool { return c != nil && c.pending != 0 }

// Hold adds one count, and returns c.
func (c *Completion) Hold() *Completion {
	if c != nil {
		c.pending++
	}
	return c
}

// Release ends one count.
func (c *Completion) Release() {
	if c == nil {
		return
	}
	c.pending--
	if c.pending == 0 && !c.Abandoned && c.Listener != nil {
		c.Listener.Completed()
	}
}

func (c *Completion) fail() {
	if c != nil {
		c.Failed = true
	}
}

// wanted reports whether the destination may still be written.
func (c *Completion) wanted() bool { return c == nil || !c.Abandoned }
