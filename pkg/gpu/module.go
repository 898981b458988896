package gpu

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/warprail/warprail/internal/sys/cudrv"
)

// Module is device code, loaded on one GPU. Modules made from the same source and options, or the same
// image, share one copy of the code and of its __device__ variables, and only the first has to load.
type Module struct {
	dev  *Device
	code *loadedCode
	life lifetime
}

// Compile compiles CUDA C++17 for this GPU with NVRTC and loads it as [Device.Load] does. The source
// can include warprail's headers, such as <warprail/shmem.cuh>. Options are NVRTC's, one to a string,
// such as "-DN=4". A compile error carries NVRTC's log.
//
// The result is cached in WARPRAIL_CACHE_DIR, or else under the user's cache folder, unless an option
// or an absolute path lets the source include files from disk.
func (d *Device) Compile(source string, options ...string) (*Module, error) {
	b, err := newBuild(source, archOf(d.info.Capability), options)
	if err != nil {
		return nil, err
	}
	if b.cacheable {
		return d.share(b.key, func() (*cudrv.Module, error) {
			cubin, err := b.cubin()
			if err != nil {
				return nil, err
			}
			return d.ctx.Load(cubin)
		})
	}
	cubin, err := b.cubin()
	if err != nil {
		return nil, err
	}
	return d.Load(cubin)
}

// Load loads PTX, a cubin or a fatbin with all of its kernels, whatever CUDA_MODULE_LOADING says, so
// that no launch has to. Loading code that is new to the GPU can wait for running kernels: do it before
// launching one that waits.
func (d *Device) Load(image []byte) (*Module, error) {
	if err := checkImage(image); err != nil {
		return nil, fmt.Errorf("load a module: %w", err)
	}
	return d.share(sha256.Sum256(image), func() (*cudrv.Module, error) { return d.ctx.Load(image) })
}

// Kernel returns the named __global__ function. Declare it extern "C", or give its mangled name.
func (m *Module) Kernel(name string) (*Kernel, error) {
	if err := m.life.enter("module"); err != nil {
		return nil, fmt.Errorf("find kernel %q: %w", name, err)
	}
	defer m.life.leave()
	functions := m.code.module.Functions
	if fn := functions[name]; fn != nil {
		return &Kernel{module: m, fn: fn}, nil
	}
	names := slices.Sorted(maps.Keys(functions))
	hint := ""
	if slices.ContainsFunc(names, func(s string) bool { return strings.HasPrefix(s, "_Z") && strings.Contains(s, name) }) {
		hint = `; declare it extern "C" to keep its name`
	}
	return nil, fmt.Errorf("find kernel %q: the module has only %q%s", name, names, hint)
}

// Close gives up the module, whose kernels must have finished. The code is unloaded when its last
// Module is closed and no PE is open on the GPU. Close is safe to repeat.
func (m *Module) Close() error { return m.life.end(func() error { return m.dev.release(m.code) }) }

// digest identifies device code by what it was made from.
type digest = [sha256.Size]byte

// moduleTable holds the code that is loaded on a device. Unused code stays listed until it is really
// unloaded, so that asking for it again, perhaps beside a waiting kernel, loads nothing.
type moduleTable struct {
	mu    sync.Mutex
	codes map[digest]*loadedCode
}

type loadedCode struct {
	key   digest
	users int // guarded by moduleTable.mu

	once   sync.Once
	module *cudrv.Module
	err    error
}

// share returns a Module for key, calling load only if no other caller has done so or is doing so.
func (d *Device) share(key digest, load func() (*cudrv.Module, error)) (*Module, error) {
	t := &d.modules
	t.mu.Lock()
	code := t.codes[key]
	if code == nil {
		if t.codes == nil {
			t.codes = map[digest]*loadedCode{}
		}
		code = &loadedCode{key: key}
		t.codes[key] = code
	}
	code.users++
	t.mu.Unlock()

	code.once.Do(func() {
		code.module, code.err = load()
		if code.err != nil {
			t.mu.Lock()
			defer t.mu.Unlock()
			delete(t.codes, key)
		}
	})
	if code.err != nil {
		return nil, code.err
	}
	return &Module{dev: d, code: code}, nil
}

func (d *Device) release(code *loadedCode) error {
	t := &d.modules
	t.mu.Lock()
	code.users--
	unused := code.users == 0
	t.mu.Unlock()
	if !unused {
		return nil
	}
	return d.ctx.Defer(func() error {
		t.mu.Lock()
		if code.users > 0 || t.codes[code.key] != code { // taken up again, or unloaded already
			t.mu.Unlock()
			return nil
		}
		delete(t.codes, code.key)
		t.mu.Unlock()
		return code.module.Unload()
	})
}
