package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/config/logs"
)

// This file is what becomes of a long wait. A C call cannot return a timeout, and a correct program
// may keep a PE waiting for hours. So a wait is reported and goes on, unless the user has set a limit.

// waitLimit is the PE's Config.Timeout.
func (p *process) waitLimit() time.Duration {
	if !isSet(config.EnvTimeout) {
		return config.NoTimeout
	}
	return p.env.Timeout
}

// joinContext returns the context for joining the job. A join that takes long is reported until it is cancelled.
// The default timeout counts only while the launcher does not know that every rank is running.
func (p *process) joinContext() (context.Context, context.CancelFunc) {
	stop := p.reportWhileWaiting(func() string {
		return "joining the job, waiting for every PE to come; set " + config.EnvTimeout + " to give up and list the missing ones"
	})
	ctx, cancel := background, func() {}
	switch {
	case !isSet(config.EnvTimeout):
		ctx, cancel = p.started.JoinContext(p.env.Timeout)
	case p.env.Timeout > 0:
		ctx, cancel = context.WithTimeout(background, p.env.Timeout)
	}
	return ctx, func() { cancel(); stop() }
}

// AllGather reports a long wait. It is where a PE that is opening waits for the others, which under NVSHMEM
// may open much later.
func (g *jobGroup) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
	const mostNamed = 16
	round := int(g.gathers.Add(1))
	stop := self.reportWhileWaiting(func() string {
		var late []int
		for rank, response := range g.query(queryGathers, round) {
			if len(response) == 0 {
				late = append(late, rank)
			}
		}
		return fmt.Sprintf("opening PE %d, waiting for %d more to open: %v", g.Rank(), len(late), late[:min(len(late), mostNamed)])
	})
	defer stop()
	return g.Group.AllGather(ctx, mine)
}

// reportWhileWaiting stands in for the stall report of a PE that is not open yet. It logs what describe
// returns once the wait has become long, and each time its length has doubled, until stop is called.
func (p *process) reportWhileWaiting(describe func() string) (stop func()) {
	after, log := p.env.ReportAfter, logs.For(p.env.Logger(), logs.Stall)
	if after <= 0 {
		return func() {}
	}
	start, stopped := time.Now(), make(chan struct{})
	var reporting sync.WaitGroup
	reporting.Go(func() {
		for pause := after; ; pause = max(time.Since(start), time.Second) {
			select {
			case <-stopped:
				return
			case <-time.After(pause):
			}
			why := fmt.Sprintf("a wait has lasted %v, and goes on", time.Since(start).Round(time.Second))
			log.Warn("stall report", "why", why, "state", "host: "+describe())
		}
	})
	return func() {
		close(stopped)
		reporting.Wait()
	}
}
