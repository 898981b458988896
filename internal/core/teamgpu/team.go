// Package teamgpu is the host's side of the collectives that kernels make: a team's areas in the heaps' reserves,
// the launches of the library's kernels for a call, and the wait for those of a blocking call. The algorithms are
// in cuda/include/warprail/collective, whose abi.h this package follows.
package teamgpu

/*
#cgo CFLAGS: -I${SRCDIR}/../../../cuda/include
#include <warprail/collective/abi.h>
*/
import "C"

import (
	"context"
	"encoding/binary"
	"math"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	_ "github.com/warprail/warprail/cuda" // so that a change to a header rebuilds this package
	"github.com/warprail/warprail/internal/core/memref"
	"github.com/warprail/warprail/internal/proxy"
	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/sys/cudrv"
)

// MaxStripes is the most blocks that one call uses.
const MaxStripes = C.WARPRAIL_MAX_STRIPES

// maxEagerBytes is the longest block that travels with a sync round.
const maxEagerBytes = 16 << 10

// Job is what the teams of one PE have in common.
type Job struct {
	Engine  *proxy.Engine
	Heaps   *memref.Heaps
	Reserve Reserve
	// Stripes is the most blocks for a call, on any PE of the job. It is zero if some PE cannot run the library's kernels.
	Stripes int
	// TimeSliced says that the kernels of some PEs take turns on a GPU, so that each trip between them takes milliseconds.
	TimeSliced bool
	// GPUDirect says that the fabric reaches every PE's device heap.
	GPUDirect bool

	tickets atomic.Uint64 // of the host's calls
}

// Team is one member's side of a team, as kernels know it.
type Team struct {
	job      *Job
	arg      ring.Team
	argument []byte                // arg, for kernels
	state    C.warprail_team_state // as Prepare has stored it
	host     *C.warprail_team_host_state

	stripes int           // the most that its areas have room for
	queued  atomic.Uint64 // the stripes that streams have been given outside graphs
	ended   atomic.Uint64 // how many of those are known to have ended
	summons summonsState
}

// load and store access a word that kernels share.
func load(w *C.warprail_u64) uint64         { return atomic.LoadUint64((*uint64)(w)) }
func store(w *C.warprail_u64, value uint64) { atomic.StoreUint64((*uint64)(w), value) }

// Prepare sets up the areas of a new team, whose members have those ranks in the job. No member may use the team
// until all have prepared it.
func (j *Job) Prepare(ctx context.Context, slot int, serial uint64, ranks []int, me int) (*Team, error) {
	h := j.Heaps
	deviceAt, deviceBytes := j.Reserve.area(memref.Device, slot)
	hostAt, hostBytes := j.Reserve.area(memref.Host, slot)
	hostAt += h.Layout[memref.Host].Kernels
	members := newMembers(h, ranks, me)
	t := &Team{
		job:  j,
		arg:  ring.Team{Offset: h.Layout[memref.Device].Kernels + deviceAt, Serial: serial, PEs: ranks, Rank: me, Domains: members.domains},
		host: (*C.warprail_team_host_state)(unsafe.Pointer(&h.Host.Bytes[hostAt])),
	}
	t.state.guard, t.state.host, t.state.serial = math.MaxUint64, C.warprail_u64(hostAt), C.warprail_u64(serial)
	if members.oneGPU {
		t.state.one_gpu = 1
	}
	t.argument = t.arg.Bytes()
	directBytes := j.Reserve.directBytes(slot)
	t.layOut(deviceBytes-directBytes, hostBytes)
	if j.GPUDirect && directBytes != 0 && t.HasNetwork() {
		t.state.network_window_at, t.state.network_window_bytes = u32(deviceBytes-directBytes)+C.WARPRAIL_IN_DEVICE_AREA, u32(directBytes/4)
	}

	// The windows need no clearing, and the claims must stay.
	clear(h.Host.Bytes[hostAt:][:t.state.network_boxes_at])
	if err := h.Memory.CopyIn(ctx, t.address(0), cudrv.ArgumentOf(&t.state)[:unsafe.Offsetof(t.state.claims)]); err != nil {
		return nil, err
	}
	if err := h.Memory.CopyIn(ctx, t.address(C.sizeof_warprail_team_state), members.tables); err != nil {
		return nil, err
	}
	if err := h.Memory.Zero(ctx, t.address(uintptr(t.state.flags_at)), uint64(t.state.window_at-t.state.flags_at)); err != nil {
		return nil, err
	}
	if slot == 0 {
		return t, j.Engine.Context().SetWorld(ctx, h.Memory, t.arg)
	}
	return t, nil
}

// address is that of a byte of the team's device area.
func (t *Team) address(offset uintptr) uint64 {
	return t.job.Heaps.Device.Base + t.arg.Offset + uint64(offset)
}

func (t *Team) size() int { return len(t.arg.PEs) }

// HasNetwork reports whether the members are in several P2P domains.
func (t *Team) HasNetwork() bool { return t.arg.Domains > 1 }

// layOut divides areas of those sizes. Every member finds the same.
func (t *Team) layOut(deviceBytes, hostBytes uint64) {
	// A stripe is worth having if its slots in the windows are this long.
	const leastSlot = 4 << 10
	n, s := uint64(t.size()), &t.state
	line := func(at uint64) uint64 { return (at + 127) &^ 127 }
	order := C.sizeof_warprail_team_state + n*C.sizeof_warprail_member
	lists := line(order + 4*n)
	flags, hostFlags := line(lists+16*(n+1)), line(C.sizeof_warprail_team_host_state)
	room := (deviceBytes - flags) / 2 // for each half
	if t.HasNetwork() {
		room = min(room, (hostBytes-hostFlags)/4)
	}
	t.stripes = int(min(max(room/n/leastSlot, 1), MaxStripes))
	packets, boxes := line(flags+16*n*uint64(t.stripes)), hostFlags
	if t.HasNetwork() {
		boxes = line(hostFlags + 16*n*uint64(t.stripes))
	}
	eager := uint64(0)
	if n <= C.WARPRAIL_SYNC_RADIX {
		eager = min(room/4/n, maxEagerBytes) &^ 31
	}
	window, hostWindow := packets+4*n*eager, boxes+4*n*eager
	s.eager_bytes, s.packets_at, s.order_at, s.lists_at = u32(eager), u32(packets), u32(order), u32(lists)
	s.flags_at, s.window_at, s.window_bytes = u32(flags), u32(window), u32((deviceBytes-window)/2&^31)
	s.network_flags_at, s.network_boxes_at, s.network_window_at = u32(hostFlags), u32(boxes), u32(hostWindow)
	if t.HasNetwork() {
		s.network_window_bytes = u32((hostBytes - hostWindow) / 4 &^ 31)
	}
}

func u32(n uint64) C.warprail_u32 { return C.warprail_u32(n) }

// members is what kernels know of a team's members.
type members struct {
	tables  []byte // a warprail_member for each, and then the state's order
	domains int
	oneGPU  bool // this member's P2P domain is on one GPU
}

func newMembers(h *memref.Heaps, ranks []int, me int) (m members) {
	var domains [][]int
	index := map[int]int{}
	for member, rank := range ranks {
		i, ok := index[h.Domains[rank]]
		if !ok {
			i, domains = len(domains), append(domains, nil)
			index[h.Domains[rank]] = i
		}
		domains[i] = append(domains[i], member)
	}
	m.domains, m.oneGPU = len(domains), true
	table, order, firsts := make([]C.warprail_member, len(ranks)), []uint16{}, []uint16{}
	for _, domain := range domains {
		start := len(order)
		firsts = append(firsts, uint16(domain[0]))
		for place, member := range domain {
			order = append(order, uint16(member))
			rank := ranks[member]
			table[member].identity = C.warprail_u64(rank | start<<16 | len(domain)<<32 | place<<48)
			if member == me {
				table[member].heap = C.warprail_u64(h.Device.Base)
			} else if h.Domains[rank] == h.Domains[h.Rank] {
				table[member].heap, m.oneGPU = C.warprail_u64(h.Mapped[rank].Device), m.oneGPU && h.Mapped[rank].SameGPU
			}
		}
	}
	m.tables = append(memref.BytesOf(table), memref.BytesOf(append(order, firsts...))...)
	return m
}

// Argument is the launch argument that a kernel takes as warprail::Team.
func (t *Team) Argument() []byte { return slices.Clone(t.argument) }

// HostRounds is the word in which kernels look for the number of the host's last sync round.
func (t *Team) HostRounds() *uint64 { return (*uint64)(&t.host.host_rounds) }

// MarkAbsent ends the library's waits for a PE to begin a call.
func (t *Team) MarkAbsent(rank int) { store(&t.host.absent, uint64(rank)+1) }

// Broken returns the status with which Break or a kernel of the library has left the team out of step, or ring.OK.
func (t *Team) Broken() ring.Status { return ring.Status(load(&t.host.broken)) }

// Break fails the team's later calls by any kernel of this member, with that status. It gives up waiting for a
// GPU that takes no copies, and the mark then lands when it can.
func (t *Team) Break(status ring.Status) {
	const patience = time.Second
	store(&t.host.broken, uint64(status))
	memory, marked := t.job.Heaps.Memory, make(chan struct{})
	memory.Go(func(ctx context.Context) {
		defer close(marked)
		// A GPU whose copies fail runs no kernel either.
		_ = memory.CopyIn(ctx, t.address(unsafe.Offsetof(t.state.broken)), binary.NativeEndian.AppendUint64(nil, uint64(status)))
	})
	select {
	case <-marked:
	case <-time.After(patience):
	}
}

// HasOneStep reports whether each member hears from every other itself in the kernels' sync round.
func (t *Team) HasOneStep() bool { return t.size() <= C.WARPRAIL_SYNC_RADIX }

// readWord reads a word of the team's state in device memory.
func (t *Team) readWord(ctx context.Context, offset uintptr) (uint64, error) {
	var word [8]byte
	err := t.job.Heaps.Memory.CopyOut(ctx, word[:], t.address(offset))
	return binary.NativeEndian.Uint64(word[:]), err
}
