package main

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"unsafe"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
)

// join joins the launcher's job, or the one that the program has given a way to find.
func (p *process) join(given *C.warprail_bootstrap) (err error) {
	var ignored []string
	if given != nil {
		ignored = config.JobVariables
	}
	p.env, err = loadSettings(ignored...)
	if err != nil {
		return err
	}
	if given != nil {
		p.started = launcher.Job{Name: "the caller", Rank: int(given.rank), Size: int(given.size)}
	} else {
		p.started, err = launcher.Detect(p.env)
	}
	if err != nil {
		return err
	}
	ctx, cancel := p.joinContext()
	defer cancel()
	o := bootstrap.Options{Interface: p.env.Interface, PeerTimeout: max(p.env.PeerTimeout, 0), Logger: p.env.Logger()}
	var group bootstrap.Group
	if given == nil {
		group, err = p.started.Join(ctx, launcher.Options{Interface: o.Interface, PeerTimeout: o.PeerTimeout, Logger: o.Logger})
	} else {
		o.Rank, o.Size = p.started.Rank, p.started.Size
		group, err = joinWithoutLauncher(ctx, o, given)
	}
	if err != nil {
		return fmt.Errorf("PE %d: %w", p.started.Rank, err)
	}
	p.group = newJobGroup(group)
	return nil
}

func joinWithoutLauncher(ctx context.Context, o bootstrap.Options, m *C.warprail_bootstrap) (bootstrap.Group, error) {
	switch {
	case m.id != nil:
		if err := checkReadable(addressOf(m.id), C.WARPRAIL_ID_BYTES); err != nil {
			return nil, fmt.Errorf("the id: %w", err)
		}
		return bootstrap.JoinID(ctx, o, *(*[C.WARPRAIL_ID_BYTES]byte)(m.id))
	case m.all_gather == nil:
		return nil, fmt.Errorf("%w: neither a unique id nor an all-gather was given", errs.ErrOutOfRange)
	}
	o.Token = strings.TrimSpace(os.Getenv(config.EnvToken))
	return bootstrap.JoinOver(ctx, o, func(_ context.Context, mine []byte) ([][]byte, error) {
		n := len(mine)
		buffer := C.malloc(C.size_t((o.Size+1)*n + 1))
		defer C.free(buffer)
		all := unsafe.Slice((*byte)(buffer), (o.Size+1)*n)
		copy(all[o.Size*n:], mine)
		if failure := C.wr_all_gather(m, unsafe.Add(buffer, o.Size*n), buffer, C.size_t(n)); failure != 0 {
			return nil, fmt.Errorf("the all-gather returned %d", failure)
		}
		parts := make([][]byte, o.Size)
		for rank := range parts {
			parts[rank] = bytes.Clone(all[rank*n:][:n])
		}
		return parts, nil
	})
}
