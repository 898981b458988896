package ring

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/warprail/warprail/internal/device"
	"github.com/warprail/warprail/internal/testkit/hostkernel"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// everyCall makes one call of each family, on words at the start of the device heap.
const everyCall = `
#include <warprail/collectives.cuh>
#include <warprail/shmem.cuh>

extern "C" __global__ void call(warprail::Context ctx, warprail::Team team, warprail_u64 which) {
  warprail_u64* words = reinterpret_cast<warprail_u64*>(ctx.device_heap.base);
  const warprail_u64 mine[40] = {1, 2, 3};
  switch (which) {
    case 0: shmem_p(ctx, words, 1, 1); break;
    case 1: shmem_putmem(ctx, words, mine, sizeof mine, 1); break;
    case 2: shmem_putmem_signal(ctx, words, mine, 8, words + 1, 1, SHMEM_SIGNAL_ADD, 1); break;
    case 3: shmem_g(ctx, words, 1); break;
    case 4: shmem_getmem(ctx, words + 64, words, 64, 1); break;
    case 5: shmem_atomic_fetch_add(ctx, words, 1, 1); break;
    case 6: shmem_set_lock(ctx, words); break;
    case 7: shmem_signal_wait_until(ctx, words, SHMEM_CMP_EQ, 1); break;
    case 8: shmem_fence(ctx); break;
    case 9: shmem_quiet(ctx); break;
    case 10: shmem_sync_all(ctx); break;
    case 11: shmem_broadcast(ctx, team, words + 64, words, 1, 0); break;
    case 12: warprail::push(ctx.ring, warprail::quiet_command()); break;
    case 13: shmem_p(ctx, words, 1, -1); break;
  }
}
`

const calls = 14

// version1 does what any kernel of ABI version 1 may do before it fails, at that version's offsets.
const version1 = `
#include <warprail/abi.h>

extern "C" __global__ void call(warprail_context ctx, warprail_team team, warprail_u64 which) {
  warprail_u64* host = reinterpret_cast<warprail_u64*>(ctx.ring.host);
  warprail_u64* device = reinterpret_cast<warprail_u64*>(ctx.ring.device);
  const auto state = [&](warprail_u64 offset) { return reinterpret_cast<warprail_u64*>(ctx.device_heap.base + offset); };

  // A collective goes ahead if its team's state starts with the team's serial.
  if (state(team.offset)[0] == team.serial) state(team.offset)[1] += 256;
  if (state(device[103552 / 8])[0] == device[103560 / 8]) state(device[103552 / 8])[1] += 256;
  // A wait copies the host's error and offers to take inline deliveries. A get leases a cell.
  for (int at = 512; at < 768; at += 8) device[at / 8] += 1;
  host[128 / 8] += 1ull << 32;
  device[896 / 8] += 1;
  for (int at = 70784; at < 103552; at += 8) device[at / 8] += 2;

  // Its fault may be of any activity and status.
  for (int i = 1; i < 6; ++i) host[i] = which + i;
  host[0] = host[256 / 8] >> 8 << 8 | (1 + which % 2);
}
`

func TestAStaleKernelIsReportedAndChangesNoMemory(t *testing.T) {
	t.Run("version 1", func(t *testing.T) { runStale(t, version1, 1, Version) })
	t.Run("this version under a later library", func(t *testing.T) { runStale(t, everyCall, Version, Version+1) })
}

// runStale makes each call of a kernel that has one ABI version, with a context that has another.
func runStale(t *testing.T, source string, kernelVersion uint64, libraryVersion uint32) {
	module, err := hostkernel.Compile(source)
	testenv.Need(t, "g++", err)
	for _, allMapped := range []bool{true, false} {
		pe := newLonePE(t, allMapped)
		pe.context.version = libraryVersion
		before := pe.snapshot(t)
		for which := range uint64(calls) {
			if err := module.Run("call", 1, pe.context.Bytes(), pe.team.Bytes(), binary.NativeEndian.AppendUint64(nil, which)); err != nil {
				t.Fatal(err)
			}
			if f := pe.ring.Fault(); f == nil || f.Activity != InVersionCheck || f.Length != kernelVersion || f.Status() != OutOfRange {
				t.Errorf("call %d left the fault %+v, want one that names version %d", which, f, kernelVersion)
			}
			if !bytes.Equal(pe.snapshot(t), before) {
				t.Fatalf("call %d changed memory outside the fixed prefix", which)
			}
			pe.ring.Acknowledge()
			if f := pe.ring.Fault(); f != nil {
				t.Fatalf("the fault %+v outlasted Acknowledge", f)
			}
		}
	}
}

// lonePE is rank 0 of a job of two, with no proxy. If rank 1 is mapped, it shares rank 0's heaps.
type lonePE struct {
	memory  *device.Memory
	ring    *Ring
	context Context
	team    Team
}

func newLonePE(t *testing.T, allMapped bool) lonePE {
	const heapSize = 256 << 10
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	m := newMemory(t)
	r, err := New(t.Context(), m, Options{Slots: MinSlots})
	must(err)
	heap, err := m.Alloc(heapSize)
	must(err)
	must(m.CopyIn(t.Context(), heap, make([]byte, heapSize)))
	c := r.Context()
	c.Device, c.Size, c.TimeoutNanos = Heap{Base: heap, Size: heapSize}, 2, uint64(10*time.Millisecond)
	must(r.SetExtent(t.Context(), m, 1, heapSize))
	team := Team{Offset: 4096, Domains: 1, PEs: []int{0, 1}}
	must(copyWords(t.Context(), m, heap+team.Offset, math.MaxUint64)) // the guard of its state
	must(c.SetWorld(t.Context(), m, team))
	if allMapped {
		peer := Peer{Host: heap, Device: heap, SameGPU: true}
		must(r.SetPeers(t.Context(), m, []Peer{peer, peer}, true))
	}
	return lonePE{m, r, c, team}
}

// snapshot returns all the memory that kernels can reach, but for the fixed prefix.
func (pe lonePE) snapshot(t *testing.T) []byte {
	state, heap := make([]byte, unsafe.Sizeof(*cDevice)), make([]byte, pe.context.Device.Size)
	for address, bytes := range map[uint64][]byte{pe.context.device: state, pe.context.Device.Base: heap} {
		if err := pe.memory.CopyOut(t.Context(), bytes, address); err != nil {
			t.Fatal(err)
		}
	}
	host := bytesOfValue(pe.ring.state)[unsafe.Sizeof(pe.ring.state.prefix):]
	return slices.Concat(host, state[unsafe.Sizeof(cDevice.prefix):], pe.ring.slots.bytes(), heap)
}
