// Package hostkernel lets tests run CUDA kernels without a GPU. It builds them with g++ against
// warprail's headers, and OS threads stand in for the GPU's: each is a block of one thread. So the
// real ring protocol runs, but a pass says nothing about warps or about a GPU's memory order.
package hostkernel

/*
#cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
#cgo LDFLAGS: -pthread
#include <pthread.h>
#include <stdlib.h>

typedef struct {
  void (*enter)(unsigned, unsigned, const char*);
  unsigned index, count;
  const char* args;
  pthread_t thread;
} kernel_thread;

static void* start(void* arg) {
  const kernel_thread* t = arg;
  t->enter(t->index, t->count, t->args);
  return NULL;
}

static int run(void* enter, unsigned count, const char* args) {
  kernel_thread threads[count];
  unsigned n = 0;
  int code = 0;
  for (; n < count; ++n) {
    threads[n] = (kernel_thread){.enter = enter, .index = n, .count = count, .args = args};
    if ((code = pthread_create(&threads[n].thread, NULL, start, &threads[n])) != 0) break;
  }
  while (n > 0) pthread_join(threads[--n].thread, NULL);
  return code;
}

static size_t param_size(void* f, size_t i) { return ((size_t(*)(size_t))f)(i); }
*/
import "C"

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"

	"github.com/warprail/warprail/cuda"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/dl"
	"github.com/warprail/warprail/internal/testkit/cxx"
)

const maxThreads = 1024

//go:embed testdata/prelude.h
var prelude string

var kernelName = regexp.MustCompile(`extern "C" __global__ void\s+(?:__launch_bounds__\([^)]*\)\s+)?(\w+)\(`)

// Module is compiled code. It is safe for concurrent use, and stays loaded.
type Module struct{ library *dl.Library }

// Compile builds source, whose kernels are declared extern "C" __global__ void and lie outside any
// #if. A warning is an error. Without g++ the error is ErrNotSupported.
func Compile(source string) (m *Module, err error) {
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
	if err := cxx.BuildLibrary(context.Background(), path, text, "-O1", "-Wl,-Bsymbolic", "-I", filepath.Join(dir, "include")); err != nil {
		return nil, fmt.Errorf("compile kernels: %w", err)
	}

	library, err := dl.Open(path)
	if err != nil {
		return nil, fmt.Errorf("load kernels: %w", err)
	}
	return &Module{library}, nil
}

// Run runs a kernel on that many threads at once, and returns when all have ended. Each argument is
// the bytes of one parameter.
func (m *Module) Run(kernel string, threads int, args ...[]byte) error {
	enter, enterErr := m.library.Symbol(kernel + "_enter")
	sizes, sizesErr := m.library.Symbol(kernel + "_param_size")
	if enterErr != nil || sizesErr != nil {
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
