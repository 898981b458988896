package cudrv

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/mem/amo"
	"github.com/warprail/warprail/internal/testkit/cudatest"
)

func TestKernelsAssemble(t *testing.T) {
	nvcc, err := filepath.EvalSymlinks(cudatest.NVCC(t))
	must(t, err)
	dir := t.TempDir()
	for name, ptx := range map[string][]byte{"atomics.ptx": atomicsPTX, "burst.ptx": burstPTX, "probe.ptx": probePTX} {
		source := filepath.Join(dir, name)
		must(t, os.WriteFile(source, ptx, 0o600))
		for _, arch := range []string{"sm_75", "sm_90"} {
			out, err := exec.CommandContext(t.Context(), filepath.Join(filepath.Dir(nvcc), "ptxas"),
				"--warning-as-error", "-arch", arch, "-o", source+".cubin", source).CombinedOutput()
			if err != nil {
				t.Errorf("%s for %s: %v\n%s", name, arch, err, out)
			}
		}
	}
}

func TestGPUAtomicsMatchTheCPU(t *testing.T) {
	r := newRig(t)
	err := r.ctx.LoadAtomics()
	if version, _ := load(); version < oldestModuleDriver {
		if !errors.Is(err, errs.ErrNotSupported) || r.Atomics(r.hostAddr, 1) == nil {
			t.Errorf("an old driver took the kernel: %v", err)
		}
		return
	}
	must(t, errors.Join(err, r.ctx.LoadAtomics()))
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
			must(t, errors.Join(r.Atomics(r.hostAddr, n), r.CopyOut(memory, r.device), r.Synchronize()))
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
