package main

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/core/inside"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// process is this process's part in a job.
type process struct {
	env     config.Settings
	started launcher.Job
	group   *exiting
	nvshmem bool // how it was first joined

	// The rest is set when it opens.
	*inside.PE
	pe       *shmem.PE
	gpu      *gpu.Device // nil for none
	driver   *cudrv.Context
	closing  []func() error // run before the PE closes, the last first
	shared   shared
	memories memories
	teams    teams
	streams  streams
}

// self is nil outside a job. It changes only under life.c's lock, and while no other call runs.
var self *process

var background = context.Background()

func setState(state int32) { atomic.StoreInt32((*int32)(&C.wr.state), state) }

//export goMakeID
func goMakeID(to unsafe.Pointer) C.int {
	env, err := loadSettings(config.JobVariables...)
	if err == nil {
		*(*[C.WARPRAIL_ID_BYTES]byte)(to), err = bootstrap.NewID(env.Interface)
	}
	return status(err)
}

//export goJoin
func goJoin(as C.int, meeting *C.warprail_bootstrap, opens *C.bool) C.int {
	nvshmem := as == C.WARPRAIL_AS_NVSHMEM
	switch {
	case bool(C.wr.departed):
		return status(errExiting)
	case self != nil && self.nvshmem && !nvshmem:
		return status(fmt.Errorf("%w: call shmem_init before NVSHMEM's initialisation, or the globals cannot be symmetric", shmem.ErrNotSupported))
	case self != nil:
		return 0
	}
	go ipc.AcceptFences() // takes its time while the job starts
	p := &process{nvshmem: nvshmem}
	if err := p.join(meeting); err != nil {
		return status(err)
	}
	self = p
	findDriver()
	C.wr.rank, C.wr.size = C.int(p.group.Rank()), C.int(p.group.Size())
	C.wr.local_rank, C.wr.local_size = C.int(p.group.LocalRank()), C.int(p.group.LocalSize())
	setState(C.WARPRAIL_JOINED)
	cudrv.ShareQueues(p.group.LocalSize())
	if *opens = C.bool(!nvshmem); nvshmem {
		ordinal, err := cudrv.Current() // opening reports the error
		*opens = err == nil && ordinal >= 0
	}
	return 0
}

func (p *process) join(meeting *C.warprail_bootstrap) (err error) {
	var ignored []string
	if meeting != nil {
		ignored = config.JobVariables
	}
	if p.env, err = loadSettings(ignored...); err != nil {
		return err
	}
	if meeting != nil {
		p.started = launcher.Job{Name: "the caller", Rank: int(meeting.rank), Size: int(meeting.size)}
	} else if p.started, err = launcher.Detect(p.env); err != nil {
		return err
	}
	ctx, cancel := p.bound()
	defer cancel()
	o := bootstrap.Options{Interface: p.env.Interface, Patience: max(p.env.PeerTimeout, 0), Logger: p.env.Logger()}
	var group bootstrap.Group
	if meeting == nil {
		group, err = p.started.Join(ctx, launcher.Options{Interface: o.Interface, Patience: o.Patience, Logger: o.Logger})
	} else {
		o.Rank, o.Size = p.started.Rank, p.started.Size
		group, err = meet(ctx, o, meeting)
	}
	if err != nil {
		return fmt.Errorf("PE %d: %w", p.started.Rank, err)
	}
	p.group = newExiting(group)
	return nil
}

func meet(ctx context.Context, o bootstrap.Options, m *C.warprail_bootstrap) (bootstrap.Group, error) {
	switch {
	case m.id != nil:
		if err := checkReadable(C.uintptr_t(uintptr(m.id)), C.WARPRAIL_ID_BYTES); err != nil {
			return nil, fmt.Errorf("the id: %w", err)
		}
		return bootstrap.JoinID(ctx, o, *(*[C.WARPRAIL_ID_BYTES]byte)(m.id))
	case m.all_gather == nil:
		return nil, fmt.Errorf("%w: neither a unique id nor an all-gather was given", shmem.ErrOutOfRange)
	}
	o.Token = strings.TrimSpace(os.Getenv(config.EnvToken))
	return bootstrap.JoinOver(ctx, o, func(_ context.Context, mine []byte) ([][]byte, error) {
		n := len(mine)
		room := C.malloc(C.size_t((o.Size+1)*n + 1))
		defer C.free(room)
		all := unsafe.Slice((*byte)(room), (o.Size+1)*n)
		copy(all[o.Size*n:], mine)
		if failure := C.wr_all_gather(m, unsafe.Add(room, o.Size*n), room, C.size_t(n)); failure != 0 {
			return nil, fmt.Errorf("the all-gather returned %d", failure)
		}
		parts := make([][]byte, o.Size)
		for rank := range parts {
			parts[rank] = bytes.Clone(all[rank*n:][:n])
		}
		return parts, nil
	})
}

var errExiting = fmt.Errorf("%w: the process is exiting", shmem.ErrClosed)

//export goOpen
func goOpen() C.int {
	switch {
	case bool(C.wr.departed):
		return status(errExiting)
	case self == nil:
		return status(fmt.Errorf("%w: the library is not initialised, or has been finalised", shmem.ErrClosed))
	}
	self.group.stays = !bool(C.wr_has_handler()) // a failure then ends the job, and the others must hear that first
	err := self.open()
	if err != nil && self.group.stays {
		return status(err)
	}
	if self.group.stays = false; err != nil {
		err = errors.Join(err, self.close(false))
	}
	return status(err)
}

func (p *process) open() error {
	cfg, err := p.config()
	if err != nil {
		return err
	}
	cfg.Timeout = p.waitLimit()
	globals := p.findGlobals()
	if p.PE, err = inside.Open(background, inside.Options{Config: cfg, Group: p.group, Started: p.started, More: globals.size()}); err != nil {
		return err
	}
	p.pe = p.Public.(*shmem.PE)
	if p.gpu, _ = p.pe.GPU(); p.gpu != nil {
		if p.driver, err = cudrv.Open(p.gpu.Ordinal()); err != nil {
			return err
		}
		// Else the program's kernels would start on GPU 0. A call from C stays on its thread.
		if err := p.driver.Select(); err != nil {
			return err
		}
		p.Memory.OnHeapUse(noteForeign) // so that barriers, quiets and fences cover cudaMemset
	}
	if err := p.share(); err != nil {
		return err
	}
	if err := p.shareGlobals(globals); err != nil {
		return err
	}
	if p.Near != nil {
		p.Self.FencePeers()
	}
	if err := p.makeTeams(); err != nil {
		return err
	}
	p.dropWakeFences()
	p.guard()
	setState(C.WARPRAIL_OPEN)
	atomic.StoreUint32((*uint32)(&C.wr.reach), uint32(p.pe.Size()))
	return nil
}

//export goClose
func goClose(exiting C.bool) C.int {
	var err error
	if self.pe != nil {
		err = self.pe.Barrier(background)
	}
	if err != nil && !bool(C.wr_has_handler()) { // the job ends, and the others must hear that first
		return status(err)
	}
	return status(errors.Join(err, self.close(bool(exiting))))
}

// close leaves the job. If the process is exiting, other threads may still be using the memory.
func (p *process) close(exiting bool) (err error) {
	atomic.StoreUint32((*uint32)(&C.wr.reach), 0)
	for _, f := range slices.Backward(p.closing) {
		err = errors.Join(err, f())
	}
	switch {
	case exiting:
		return errors.Join(err, p.Depart())
	case p.pe != nil:
		err = errors.Join(err, p.pe.Close(), errno("free the host heap", C.wr_trim_globals()))
	default:
		err = errors.Join(err, p.group.Leave(nil))
	}
	p.shared.release()
	for number := range p.teams.all {
		p.forgetTeam(number)
	}
	job.Store(nil)
	self, C.wr = nil, C.wr_state{rank: C.wr.rank, size: C.wr.size}
	return err
}
