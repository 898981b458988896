package kernel_test

import (
	"cmp"
	"math"
	"structs"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/kerneltest"
	. "github.com/warprail/warprail/internal/testkit/shmemtest"
	"github.com/warprail/warprail/pkg/gpu"
	"github.com/warprail/warprail/pkg/shmem"
)

// This file mirrors testdata/script.cu, which describes the steps.

const (
	kernelPut = iota + 1
	kernelPutNBI
	kernelPutSignal
	kernelPutSignalNBI
	kernelP
	kernelFence
	kernelQuiet
	kernelStatus
	kernelWait
	kernelFill
	kernelSpoil
	kernelCheck
	kernelCount
	kernelGet
	kernelGetNBI
	kernelIput
	kernelIget
	kernelDump
	kernelG
	kernelAtomicAdd
	kernelFetchAdd
	kernelSignal
	kernelWaitAny
	kernelSetLock
	kernelClearLock
	kernelStoreThroughPointer
	kernelRawStore
)

var kernelOpNames = [...]string{
	"end", "put", "put_nbi", "put_signal", "put_signal_nbi", "p", "fence", "quiet", "status", "wait", "fill", "spoil", "check", "count",
	"get", "get_nbi", "iput", "iget", "dump", "g", "add", "fetch_add", "signal", "wait_any", "set_lock", "clear_lock", "ptr", "raw store",
}

// Where a step's source lies, if it is an offset and not an address.
const (
	kernelStack = iota + 1
	kernelShared
)

const (
	kernelStackBytes  = 320
	kernelSharedBytes = 32768
	kernelAdd         = 1 // SHMEM_SIGNAL_ADD
)

// kernelStep is one call. A wait's how is a Cmp, whose values are those of SHMEM_CMP_*.
type kernelStep struct {
	_                                structs.HostLayout
	op, space, pe, how               int32
	context, seed                    int32
	dest, source, bytes, word, value uint64
	want, got                        uint64
	begun                            uint64
}

// as is the same step with another operation.
func (s kernelStep) as(op int32) kernelStep {
	s.op = op
	return s
}

// givesValue reports whether the step's outcome is a value or a status.
func (s kernelStep) givesValue() bool {
	return s.op == kernelWait || s.op == kernelG || s.op == kernelFetchAdd || s.op == kernelWaitAny
}

// onFailure is the value that such a step gives if it fails. A wait is for equality, and an add counts up.
func (s kernelStep) onFailure() uint64 {
	if s.op == kernelWaitAny || s.op == kernelFetchAdd || s.op == kernelWait && s.how == int32(shmem.Equal) && s.value == 0 {
		return math.MaxUint64
	}
	return 0
}

func kernelWaitFor(word, value uint64) kernelStep {
	return kernelStep{op: kernelWait, word: word, how: int32(shmem.Equal), value: value, want: value}
}

func kernelStatusIs(status ring.Status) kernelStep {
	return kernelStep{op: kernelStatus, want: uint64(status)}
}

// kernelPattern is what a fill writes. Seeds that differ modulo 256 differ in every byte.
func kernelPattern(n uint64, seed int32) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(uint32(i)*2654435761>>24) + byte(seed)
	}
	return b
}

// kernelForm says who runs a program: a thread, a warp or a block.
type kernelForm struct {
	name     string
	scope    int32
	block    gpu.Shape
	programs int // in a block
}

var (
	kernelHostThreads = kernelForm{"thread", 0, gpu.Shape{Block: 1}, 1}
	kernelGPUForms    = []kernelForm{
		{"thread", 0, gpu.Shape{Block: 64}, 64},
		{"warp", 1, gpu.Shape{Block: 7, BlockY: 5, BlockZ: 2}, 3}, // the last has 6 lanes
		{"block", 2, gpu.Shape{Block: 5, BlockY: 3, BlockZ: 7}, 1},
	}
)

func (m *kernelMachine) forms() []kernelForm {
	if m.Device == nil {
		return []kernelForm{kernelHostThreads}
	}
	return kernelGPUForms
}

func (m *kernelMachine) threads() kernelForm { return m.forms()[0] }

// widest gives each program a block, so programs can wait for each other.
func (m *kernelMachine) widest() kernelForm {
	if m.Device == nil {
		return kernelHostThreads
	}
	return kernelForm{"block", 2, gpu.Shape{Block: 256}, 1}
}

// kernelScript is a launch of programs.
type kernelScript struct {
	form   kernelForm
	steps  []kernelStep
	stride int
	ended  func()
}

func (m *kernelMachine) play(pe *shmem.PE, form kernelForm, programs ...[]kernelStep) *kernelScript {
	return m.playWith([2]gpu.Arg{pe.Context(), pe.Context()}, form, programs...)
}

func (m *kernelMachine) playWith(contexts [2]gpu.Arg, form kernelForm, programs ...[]kernelStep) *kernelScript {
	s := &kernelScript{form: form}
	for _, program := range programs {
		s.stride = max(s.stride, len(program)+1)
	}
	var address uint64
	s.steps, address = kerneltest.Pinned[kernelStep](m.Machine, len(programs)*s.stride)
	for p, program := range programs {
		for i, step := range program {
			step.got = step.want
			s.steps[p*s.stride+i] = step
		}
	}
	shape := form.block
	shape.Grid = (len(programs) + form.programs - 1) / form.programs
	s.ended = m.Start("run_programs", shape, contexts[0], contexts[1], address, uint32(len(programs)), uint32(s.stride), kernelPart(form.scope))
	return s
}

// reach waits until a program has begun a step.
func (s *kernelScript) reach(program, step int) {
	kerneltest.AwaitWord(&s.steps[program*s.stride+step].begun)
}

// verify waits for the kernel, and checks that every step ran and had the outcome that it wants.
func (s *kernelScript) verify(what ...string) {
	s.ended()
	for i, step := range s.steps {
		if step.op != 0 && (step.begun == 0 || step.got != step.want) {
			Expect(false, "%s, %s %d, step %d (%s): got %d, want %d: %+v", cmp.Or(append(what, "kernel")...),
				s.form.name, i/s.stride, i%s.stride, kernelOpNames[step.op], step.got, step.want, step)
		}
	}
}
