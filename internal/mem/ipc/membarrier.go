package ipc

import (
	"sync"

	"golang.org/x/sys/unix"
)

// A writer stores and then loads the parked word; a sleeper sets that word and then loads what it waits
// for. Unless each has a full fence in between, both can miss the other's store. A fence in every put
// would cost several times the put, so the sleeper can have the kernel run one in the writers' threads.

// Commands of membarrier(2).
const (
	membarrierQuery          = 0
	membarrierGlobal         = 1 << 1 // MEMBARRIER_CMD_GLOBAL_EXPEDITED
	membarrierRegisterGlobal = 1 << 2
)

func membarrier(command uintptr) (result uintptr, ok bool) {
	result, _, errno := unix.Syscall(unix.SYS_MEMBARRIER, command, 0, 0)
	return result, errno == 0
}

// fenceRegistered runs a full fence in every running thread of the processes that AcceptFences has
// registered. It can fail only for want of kernel memory, and a sleeper has a timer too.
func fenceRegistered() { membarrier(membarrierGlobal) }

// FencePeers makes each Arm fence the processes that accept it, if the kernel can. For the owner, before
// any of its callers waits.
func (c *ControlBlock) FencePeers() {
	if commands, ok := membarrier(membarrierQuery); ok && commands&membarrierGlobal != 0 {
		c.words.FencesPeers.Store(true)
	}
}

// FencesPeers reports whether a process that accepts fences needs none of its own between a store and
// its look at the parked word.
func (c *ControlBlock) FencesPeers() bool { return c.words.FencesPeers.Load() }

// AcceptFences registers this process for FencePeers, and reports whether it could. The first call takes
// some milliseconds.
var AcceptFences = sync.OnceValue(func() bool {
	_, ok := membarrier(membarrierRegisterGlobal)
	return ok
})
