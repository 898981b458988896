// Package gdrcopytest gives tests a stand-in for the GDRCopy library, which maps the memory of a
// stand-in GPU. testdata/standin.cc lists its rules. A pass over it says nothing about a GPU.
package gdrcopytest

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

static uint64_t add(void* library, int which, uint64_t n) {
  return ((uint64_t(*)(int, uint64_t))dlsym(library, "standin_add"))(which, n);
}

static const char* verdict(void* library) {
  return ((const char* (*)(void))dlsym(library, "standin_verdict"))();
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
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

//go:embed testdata/standin.cc
var source string

var built = sync.OnceValues(func() (image []byte, err error) {
	cxx, err := exec.LookPath("g++")
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errs.ErrNotSupported, err)
	}
	dir, err := os.MkdirTemp("", "gdrcopytest")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	path := filepath.Join(dir, "standin.so")
	cmd := exec.Command(cxx, "-std=c++17", "-shared", "-fPIC", "-pthread", "-Wall", "-Wextra", "-Werror", "-o", path, "-x", "c++", "-")
	cmd.Stdin = strings.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("build the stand-in: %w\n%s", err, out)
	}
	return os.ReadFile(path)
})

// Library is one test's copy of the stand-in.
type Library struct{ handle unsafe.Pointer }

// Use makes package gdrcopy use the stand-in until the test ends, and then fails the test if a rule
// was broken or a mapping is left. Call it before making what it must outlive. It sets a variable,
// so the test cannot be parallel.
func Use(t testing.TB) *Library {
	t.Helper()
	image, err := built()
	testenv.Need(t, "g++", err)
	path := filepath.Join(t.TempDir(), "libgdrapi.so.2")
	if err := os.WriteFile(path, image, 0o700); err != nil {
		t.Fatal(err)
	}
	name := C.CString(path)
	defer C.free(unsafe.Pointer(name))
	l := &Library{C.dlopen(name, C.RTLD_NOW|C.RTLD_LOCAL)}
	if l.handle == nil {
		t.Fatalf("cannot load %s", path)
	}
	t.Setenv(config.EnvLibGDRAPI, path)
	t.Cleanup(func() {
		if verdict := C.GoString(C.verdict(l.handle)); verdict != "" {
			t.Errorf("the GDRCopy stand-in says: %s", verdict)
		}
	})
	return l
}

// The stand-in's numbers, in its order.
const (
	writes = iota
	reads
	bytesRead
	noModule
	noRoom
)

// Writes counts the copies into mappings.
func (l *Library) Writes() int { return int(C.add(l.handle, writes, 0)) }

// Reads counts the copies out of mappings, fences included.
func (l *Library) Reads() int { return int(C.add(l.handle, reads, 0)) }

// BytesRead is the size of those copies together.
func (l *Library) BytesRead() int { return int(C.add(l.handle, bytesRead, 0)) }

// RemoveModule makes the library act as it does without its kernel module.
func (l *Library) RemoveModule() { C.add(l.handle, noModule, 1) }

// FillBAR makes later pins fail, as they do when the GPU's window on the bus is full.
func (l *Library) FillBAR() { C.add(l.handle, noRoom, 1) }
