package cudrv

import (
	"bytes"
	"embed"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
)

//go:generate ../../../scripts/build-kernels
//go:embed kernels/*.ptx
var builtinPTX embed.FS

// The library's modules, as LoadKernels names them.
const (
	AllKernels        = "*"
	WorkKernels       = "work"
	CollectiveKernels = "collective"
)

// builtinKernels holds the library's own kernels, whose sources are in the folder kernels.
type builtinKernels struct {
	loading sync.Mutex
	modules []string // the files that have been loaded
	byName  sync.Map // of *Function
}

// sm90Instruction matches the instructions of programmatic dependent launch, which the PTX holds as comments so that
// older GPUs take it too. Every kernel of a module that has them calls await_earlier_kernels.
var sm90Instruction = regexp.MustCompile(`/\*sm_90 (.*) \*/`)

// forSM90 returns the PTX with those instructions.
func forSM90(ptx []byte) []byte {
	return sm90Instruction.ReplaceAll(bytes.Replace(ptx, []byte(".target sm_70"), []byte(".target sm_90"), 1), []byte("$1"))
}

// LoadKernels loads modules of the library's own kernels, which stay for as long as the context does. Until it
// has once succeeded for them, it may wait for the context's running kernels.
func (c *Context) LoadKernels(modules string) error {
	files, err := fs.Glob(builtinPTX, "kernels/"+modules+".ptx")
	if err != nil {
		return err
	}
	c.kernels.loading.Lock()
	defer c.kernels.loading.Unlock()
	for _, file := range files {
		if slices.Contains(c.kernels.modules, file) {
			continue
		}
		ptx, err := builtinPTX.ReadFile(file)
		if err != nil {
			return err
		}
		beginsEarly := c.properties.Major >= 9 && sm90Instruction.Match(ptx)
		if beginsEarly {
			ptx = forSM90(ptx)
		}
		module, err := c.Load(ptx)
		if err != nil {
			return fmt.Errorf("load warprail's kernels: %w", err)
		}
		for name, f := range module.Functions {
			f.beginsEarly = beginsEarly
			c.kernels.byName.Store(name, f)
		}
		c.kernels.modules = append(c.kernels.modules, file)
	}
	return nil
}

func (k *builtinKernels) find(name string) (*Function, error) {
	if f, ok := k.byName.Load(name); ok {
		return f.(*Function), nil
	}
	return nil, fmt.Errorf("%w: the kernel %s is not loaded", errs.ErrNotSupported, name)
}

// CheckKernel says why one of the library's kernels cannot be launched, or returns nil.
func (c *Context) CheckKernel(name string) error {
	_, err := c.kernels.find(name)
	return err
}

// Launch is a launch of one of the library's kernels, which has one parameter.
type Launch struct {
	Kernel          string
	Blocks, Threads int
	Argument        []byte
	Queued          *atomic.Uint64 // if not nil, it counts the blocks that Run has queued
}

// Count must follow a launch that has been queued.
func (l *Launch) Count() {
	if l.Queued != nil {
		l.Queued.Add(uint64(l.Blocks))
	}
}

// ArgumentOf returns the bytes of a value that holds no Go pointers.
func ArgumentOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// Run queues a launch. It needs LoadKernels.
func (s *Stream) Run(l *Launch) error {
	f, err := s.ctx.kernels.find(l.Kernel)
	if err != nil {
		return err
	}
	if len(f.Params) != 1 || int(f.Params[0]) != len(l.Argument) {
		return fmt.Errorf("launch %s with %d bytes: its parameters have %d", l.Kernel, len(l.Argument), f.Params)
	}
	if err := s.Launch(f, [3]uint32{uint32(l.Blocks), 1, 1}, [3]uint32{uint32(l.Threads), 1, 1}, 0, l.Argument); err != nil {
		return err
	}
	l.Count()
	return nil
}
