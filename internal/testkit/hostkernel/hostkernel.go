// Package hostkernel lets tests run CUDA kernels without a GPU. It builds them with g++ against
// warprail's headers, and OS threads stand in for lanes: each is a block of one thread. So the real
// ring protocol runs, but a pass says nothing about warps or about a GPU's memory order.
package hostkernel

/*
#cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
#cgo LDFLAGS: -ldl -pthread
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

typedef struct {
  void (*enter)(unsigned, unsigned, const char*);
  unsigned index, count;
  const char* args;
  pthread_t thread;
} lane;

static void* play(void* arg) {
  const lane* l = arg;
  l->enter(l->index, l->count, l->args);
  return NULL;
}

static int run(void* enter, unsigned count, const char* args) {
  lane lanes[count];
  unsigned n = 0;
  int code = 0;
  for (; n < count; ++n) {
    lanes[n] = (lane){.enter = enter, .index = n, .count = count, .args = args};
    if ((code = pthread_create(&lanes[n].thread, NULL, play, &lanes[n])) != 0) break;
  }
  while (n > 0) pthread_join(lanes[--n].thread, NULL);
  return code;
}

static size_t param_size(void* f, size_t i) { return ((size_t(*)(size_t))f)(i); }

static void* load(const char* path, const char** why) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  *why = dlerror();
  return library;
}
*/
import "C"

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"unsafe"

	"github.com/warprail/warprail/cuda"
	"github.com/warprail/warprail/internal/errs"
)

const maxThreads = 1024

//go:embed testdata/prelude.h
var prelude string

var kernelName = regexp.MustCompile(`extern "C" __global__ void\s+(?:__launch_bounds__\([^)]*\)\s+)?(\w+)\(`)

// Module is compiled code. It is safe for concurrent use, and stays loaded.
type Module struct{ library unsafe.Pointer }

// Compile builds source, whose kernels are declared extern "C" __global__ void and lie outside any
// #if. A warning is an error. Without g++ the error is ErrNotSupported.
func Compile(source string) (m *Module, err error) {
	cxx, err := exec.LookPath("g++")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errs.ErrNotSupported, err)
	}
	dir, err := os.MkdirTemp("", "hostkernel")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	if err := os.CopyFS(dir, cuda.Headers); err != nil {
		return nil, err
	}
	text := prelude + "#line 1 \"kernel.cu\"\n" + source + "\n"
	for _, match := range kernelName.FindAllStringSubmatch(source, -1) {
		text += "HOSTKERNEL_EXPORT(" + match[1] + ")\n"
	}
	path := filepath.Join(dir, "kernels.so")
	// -Bsymbolic keeps a kernel from being taken for a function of the same name in the C library.
	cmd := exec.Command(cxx, "-std=c++17", "-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-Wall", "-Wextra", "-Werror",
		"-I", filepath.Join(dir, "include"), "-o", path, "-x", "c++", "-")
	cmd.Stdin = strings.NewReader(text)
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("compile kernels with %s: %w\n%s", cxx, err, out)
	}

	runtime.LockOSThread() // dlerror's text belongs to the thread
	defer runtime.UnlockOSThread()
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	var why *C.char
	library := C.load(name, &why)
	if library == nil {
		return nil, fmt.Errorf("load kernels: %s", C.GoString(why))
	}
	return &Module{library}, nil
}

func (m *Module) symbol(name string) unsafe.Pointer {
	text := C.CString(name)
	defer C.free(unsafe.Pointer(text))
	return C.dlsym(m.library, text)
}

// Run runs a kernel on that many threads at once, and returns when all have ended. Each argument is
// the bytes of one parameter.
func (m *Module) Run(kernel string, threads int, args ...[]byte) error {
	enter, sizes := m.symbol(kernel+"_enter"), m.symbol(kernel+"_param_size")
	if enter == nil {
		return fmt.Errorf("run %s: there is no such kernel", kernel)
	}
	if threads < 1 || threads > maxThreads {
		return fmt.Errorf("run %s: %w: %d threads; the limit is %d", kernel, errs.ErrOutOfRange, threads, maxThreads)
	}
	for i, arg := range append(slices.Clip(args), nil) {
		if size := int(C.param_size(sizes, C.size_t(i))); size != len(arg) {
			return fmt.Errorf("run %s: argument %d has %d bytes and the parameter has %d", kernel, i+1, len(arg), size)
		}
	}
	packed := C.CBytes(slices.Concat(args...))
	defer C.free(packed)
	if code := C.run(enter, C.uint(threads), (*C.char)(packed)); code != 0 {
		return fmt.Errorf("run %s: start a thread: %w", kernel, syscall.Errno(code))
	}
	return nil
}
