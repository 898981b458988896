package main

import (
	"context"
	"time"
)

// waitLimit is the PE's Config.Timeout.
func (p *process) waitLimit() time.Duration { return p.env.Timeout }

// bound limits the time that joining the job may take.
func (p *process) bound() (context.Context, context.CancelFunc) {
	if p.env.Timeout <= 0 {
		return context.WithCancel(background)
	}
	return context.WithTimeout(background, p.env.Timeout)
}
