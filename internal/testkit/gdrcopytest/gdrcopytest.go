// Package gdrcopytest gives tests a stand-in for the GDRCopy library, which maps the memory of a
// stand-in GPU. testdata/standin.cc lists its rules. A pass over it says nothing about a GPU.
package gdrcopytest

/*
#include <stdint.h>

#define STANDIN_NAMES "standin_add standin_violations"
typedef struct {
  uint64_t (*add)(int which, uint64_t n);
  const char* (*violations)(void);
} standin_table;

static uint64_t add(standin_table lib, int which, uint64_t n) { return lib.add(which, n); }
static const char* violations(standin_table lib) { return lib.violations(); }
*/
import "C"

import (
	"context"
	_ "embed"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/sys/dl"
	"github.com/warprail/warprail/internal/testkit/cxx"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

//go:embed testdata/standin.cc
var source string

var built = sync.OnceValues(func() (image []byte, err error) {
	dir, err := os.MkdirTemp("", "gdrcopytest")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()
	path := filepath.Join(dir, "standin.so")
	if err := cxx.BuildLibrary(context.Background(), path, source, "-pthread"); err != nil {
		return nil, err
	}
	return os.ReadFile(path)
})

// Library is one test's copy of the stand-in.
type Library struct{ table C.standin_table }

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
	l := new(Library)
	if _, err := dl.Load(path, &l.table, C.STANDIN_NAMES); err != nil {
		t.Fatal(err)
	}
	t.Setenv(config.EnvLibGDRAPI, path)
	t.Cleanup(func() {
		if violations := C.GoString(C.violations(l.table)); violations != "" {
			t.Errorf("the GDRCopy stand-in says: %s", violations)
		}
	})
	return l
}

// The stand-in's counters and switches, in the order of its own enum.
const (
	writes = iota
	reads
	bytesRead
	noModule
	noRoom
)

// Writes counts the copies into mappings.
func (l *Library) Writes() int { return int(C.add(l.table, writes, 0)) }

// Reads counts the copies out of mappings, fences included.
func (l *Library) Reads() int { return int(C.add(l.table, reads, 0)) }

// BytesRead is the size of those copies together.
func (l *Library) BytesRead() int { return int(C.add(l.table, bytesRead, 0)) }

// RemoveModule makes the library act as it does without its kernel module.
func (l *Library) RemoveModule() { C.add(l.table, noModule, 1) }

// FillBAR makes later pins fail, as they do when the GPU's window on the bus is full.
func (l *Library) FillBAR() { C.add(l.table, noRoom, 1) }
