package gpu

import (
	"fmt"
	"sync"
)

// lifetime keeps a driver object from being released while a call is using it.
type lifetime struct {
	mu     sync.RWMutex
	closed bool
}

// enter fails if the object, called what, is closed. Otherwise the caller must call leave.
func (l *lifetime) enter(what string) error {
	l.mu.RLock()
	if l.closed {
		l.mu.RUnlock()
		return fmt.Errorf("the %s is %w", what, ErrClosed)
	}
	return nil
}

func (l *lifetime) leave() { l.mu.RUnlock() }

// end waits for the calls in progress, and runs release the first time only.
func (l *lifetime) end(release func() error) error {
	l.mu.Lock()
	first := !l.closed
	l.closed = true
	l.mu.Unlock()
	if !first {
		return nil
	}
	return release()
}
