package cudrv

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os/exec"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/testkit/cudatest"
)

func TestMovesOnTheCPU(t *testing.T) {
	program := filepath.Join(t.TempDir(), "moves")
	build := []string{cudatest.CXX(t), "-std=c++17", "-O1", "-fno-strict-aliasing", "-Wall", "-Wextra", "-Werror", "-fsanitize=alignment", "-fsanitize-undefined-trap-on-error", "-o", program, "testdata/moves.cc"}
	for _, args := range [][]string{build, {program}} {
		if out, err := exec.CommandContext(t.Context(), args[0], args[1:]...).CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", args[0], err, out)
		}
	}
}

// atomics offers a kernel the first n operations in the rig's pinned memory. The offer's words follow the device
// memory that they may use, and the list.
func (r rig) atomics(n int, ticket uint64) error {
	return r.Offer(&Work{Kernel: Atomics, List: r.hostAddr, Count: uint32(n), State: r.device + rigSize/2, Reply: r.hostAddr + rigSize/2, Ticket: ticket})
}

func TestGPUAtomicsMatchTheCPU(t *testing.T) {
	r := newRig(t)
	err := r.ctx.LoadKernels(WorkKernels)
	if version, _ := load(); version < oldestModuleDriver {
		if !errors.Is(err, errs.ErrNotSupported) || r.atomics(1, TicketStep) == nil {
			t.Errorf("an old driver took the kernel: %v", err)
		}
		return
	}
	must(t, errors.Join(err, r.ctx.LoadKernels(WorkKernels)))
	const size = 4096
	random := rand.New(rand.NewPCG(5, 6))
	list, memory := unsafe.Slice((*Atomic)(unsafe.Pointer(&r.host[0])), 1001), r.host[rigSize-size:]
	for _, n := range []int{1, 31, 32, 33, 1000} {
		for _, reach := range []uint64{8, 64, size} {
			for i := range memory {
				memory[i] = byte(random.Uint32())
			}
			must(t, r.CopyIn(r.device, memory))
			want, olds := bytes.Clone(memory), make([]uint64, n)
			for i := range olds {
				op := amo.Op{Kind: amo.Kind(random.UintN(7) | 8*random.UintN(2)), Operand: random.Uint64(), Comparand: random.Uint64()}
				at := random.Uint64N(reach) &^ (op.Kind.Size() - 1)
				word := unsafe.Pointer(&want[at])
				if random.UintN(2) == 0 {
					op.Comparand = amo.Op{Kind: amo.Fetch | op.Kind&amo.Wide}.Apply(word)
				}
				olds[i] = op.Apply(word)
				list[i] = Atomic{Addr: r.device + at, Value: op.Operand, Comparand: op.Comparand, Kind: uint32(op.Kind), Ordered: random.Uint32N(8) / 7}
			}
			beyond := Atomic{Addr: r.device, Value: 99, Kind: uint32(amo.Add)}
			list[n] = beyond
			must(t, errors.Join(r.atomics(n, random.Uint64N(1<<60)*TicketStep), r.CopyOut(memory, r.device), r.Synchronize()))
			for i, old := range olds {
				if list[i].Value != old {
					t.Fatalf("operation %d of %d in %d bytes is left as %+v, want the value %d", i, n, reach, list[i], old)
				}
			}
			if !bytes.Equal(memory, want) || list[n] != beyond {
				t.Fatalf("%d operations in %d bytes left the wrong memory", n, reach)
			}
		}
	}
}
