package main

// #include "calls.h"
// #include "globals.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/errs"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/mem/ipc"
	"github.com/warprail/warprail/internal/sys/cudrv"
	"github.com/warprail/warprail/pkg/gpu"
)

// process is this process's part in a job.
type process struct {
	env     config.Settings
	started launcher.Job
	group   *jobGroup
	nvshmem bool // how it was first joined

	// The rest is set when it opens.
	pe            *core.PE
	memory        addressSpace
	shared        sharedMemory
	teams         teamTable
	streams       streams
	allocations   sync.Map // by address, an allocation
	registrations sync.Map // by address, a *core.Registration
	stopMonitor   func()   // nil until the PE is open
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
func goJoin(as C.int, given *C.warprail_bootstrap, opens *C.bool) C.int {
	nvshmem := as == C.WARPRAIL_AS_NVSHMEM
	switch {
	case bool(C.wr.exiting):
		return status(errExiting)
	case self != nil && self.nvshmem && !nvshmem:
		return status(fmt.Errorf("%w: call shmem_init before NVSHMEM's initialisation, or the globals cannot be symmetric", errs.ErrNotSupported))
	case self != nil:
		return 0
	}
	go ipc.AcceptFences() // it is slow the first time, so it runs while the job starts
	p := &process{nvshmem: nvshmem}
	if err := p.join(given); err != nil {
		return status(err)
	}
	self = p
	findDriver()
	C.wr.job = C.wr_job{
		rank: C.int(p.group.Rank()), size: C.int(p.group.Size()),
		local_rank: C.int(p.group.LocalRank()), local_size: C.int(p.group.LocalSize()),
	}
	setState(C.WARPRAIL_JOINED)
	cudrv.ShareQueues(p.group.LocalSize())
	*opens = true
	if nvshmem { // which opens only once the program has chosen a GPU
		ordinal, err := cudrv.Current() // opening reports the error
		*opens = err == nil && ordinal >= 0
	}
	return 0
}

var errExiting = fmt.Errorf("%w: the process is exiting", errs.ErrClosed)

//export goOpen
func goOpen() C.int {
	switch {
	case bool(C.wr.exiting):
		return status(errExiting)
	case self == nil:
		return status(fmt.Errorf("%w: the library is not initialised, or has been finalised", errs.ErrClosed))
	}
	// Without a handler a failure ends the job, and the others must hear that before they see this PE leave.
	self.group.keepMembership = !bool(C.wr_has_handler())
	err := self.open()
	if err != nil && self.group.keepMembership {
		return status(err)
	}
	self.group.keepMembership = false
	if err != nil {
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
	var globals C.wr_globals
	if !p.nvshmem {
		globals = C.wr_find_globals()
	}
	p.pe, err = core.OpenInGroup(background, p.group, p.started, cfg, core.Options{
		OpenGPU:      func(ordinal int) (any, error) { return gpu.Open(ordinal) },
		HostHeapFile: true, ExtraHostHeap: uint64(globals.size),
	})
	if err != nil {
		return err
	}
	heaps := p.pe.Heaps()
	if err := p.memory.init(heaps); err != nil {
		return err
	}
	if err := p.shared.sharePE(p.pe); err != nil {
		return err
	}
	if err := p.shareGlobals(globals); err != nil {
		return err
	}
	if err := p.teams.addPredefined(p.pe); err != nil {
		return err
	}
	dropWakeFences(heaps.Mapped)
	p.stopMonitor = p.monitor()
	setState(C.WARPRAIL_OPEN)
	atomic.StoreUint32((*uint32)(&C.wr.fast_pes), uint32(p.pe.Size()))
	return nil
}

func (p *process) barrier() error { return p.pe.Teams().World().Barrier(background) }

//export goClose
func goClose(exiting C.bool) C.int {
	var err error
	if self.pe != nil {
		err = self.barrier()
	}
	if err != nil && !bool(C.wr_has_handler()) { // the job ends, and the others must hear that first
		return status(err)
	}
	return status(errors.Join(err, self.close(bool(exiting))))
}

// close leaves the job. If the process is exiting, other threads may still be using the memory.
func (p *process) close(exiting bool) (err error) {
	atomic.StoreUint32((*uint32)(&C.wr.fast_pes), 0)
	if p.stopMonitor != nil {
		p.stopMonitor()
	}
	switch {
	case exiting:
		return p.pe.CloseKeepingMemory()
	case p.pe != nil:
		err = errors.Join(p.pe.Close(), errno("free the host heap", C.wr_trim_globals()))
	default:
		err = p.group.Leave(nil)
	}
	p.shared.release()
	for number := range p.teams.byNumber {
		p.teams.remove(number)
	}
	job.Store(nil)
	self, C.wr = nil, C.wr_state{job: C.wr.job}
	return err
}
