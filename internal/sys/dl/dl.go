// Package dl loads the optional C libraries at run time, so that one binary runs with or without them.
//
// A binding lists its functions once, in an X macro, and expands that list twice: into a struct of
// function pointers, and into a string of their names.
//
//	#define WR_FOO_SYMBOLS(X) X(foo_open) X(foo_close)
//	#define WR_FOO_POINTER(name) __typeof__(name)* name;
//	#define WR_FOO_NAME(name) #name " "
//	typedef struct { WR_FOO_SYMBOLS(WR_FOO_POINTER) } wr_foo_table;
//	#define WR_FOO_NAMES WR_FOO_SYMBOLS(WR_FOO_NAME)
//
// Load fills the struct, and the binding's C shims call through it:
//
//	_, err := dl.Load(dl.Path("WARPRAIL_LIBFOO", "libfoo.so.1"), &table, C.WR_FOO_NAMES)
//
// An error holds the dynamic linker's own words. The binding adds errs.ErrNotSupported and the remedy.
//
// Bindings share no C header with this package, since Go would neither vendor a header from another
// folder nor rebuild them when it changes.
package dl

/*
#cgo CFLAGS: -D_GNU_SOURCE -Wall -Wextra -Wno-unused-parameter
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

// A result, or null and the reason. dlerror's text belongs to the calling thread, which a goroutine
// may leave between two calls, so it is copied within the call that failed.
typedef struct {
  void* value;
  char reason[1024];
} wr_dl_result;

static void wr_dl_finish(wr_dl_result* result, void* value) {
  result->value = value;
  const char* text = value ? NULL : dlerror();
  if (text) snprintf(result->reason, sizeof result->reason, "%s", text);
}

static void wr_dl_open(const char* path, wr_dl_result* result) {
  wr_dl_finish(result, dlopen(path, RTLD_NOW | RTLD_LOCAL));
}

static void wr_dl_symbol(void* handle, const char* name, const char* version, wr_dl_result* result) {
  wr_dl_finish(result, *version ? dlvsym(handle, name, version) : dlsym(handle, name));
}

static const char* wr_dl_file(void* handle) {
  struct link_map* map = NULL;
  return dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0 ? map->l_name : NULL;
}
*/
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"
	"unsafe"
)

// Library is a loaded shared library. It is safe for concurrent use, and is never unloaded.
type Library struct {
	path   string
	handle unsafe.Pointer
}

// Path returns the file that an environment variable names, or soname if the variable is blank.
func Path(variable, soname string) string {
	return cmp.Or(strings.TrimSpace(os.Getenv(variable)), soname)
}

// Open loads a file, or a bare name from the dynamic linker's search path. The library's own
// references are resolved at once, and its symbols stay hidden from the rest of the process.
func Open(path string) (*Library, error) {
	cPath := C.CString(path)
	defer C.free(unsafe.Pointer(cPath))
	var result C.wr_dl_result
	C.wr_dl_open(cPath, &result)
	if result.value == nil {
		return nil, failure(&result, path+" cannot be loaded")
	}
	return &Library{path: path, handle: result.value}, nil
}

// Load is Open followed by Bind.
func Load[Table any](path string, table *Table, names string) (*Library, error) {
	l, err := Open(path)
	if err != nil {
		return nil, err
	}
	if err := Bind(l, table, names); err != nil {
		return nil, err
	}
	return l, nil
}

// Bind fills table, a C struct of nothing but function pointers, with the symbols that names lists
// in the same order, separated by spaces. If one is missing, table is left as it was.
func Bind[Table any](l *Library, table *Table, names string) error {
	var symbols []unsafe.Pointer
	for name := range strings.FieldsSeq(names) {
		symbol, err := l.Symbol(name)
		if err != nil {
			return err
		}
		symbols = append(symbols, symbol)
	}
	if size := unsafe.Sizeof(*table); size != uintptr(len(symbols))*unsafe.Sizeof(symbols[0]) {
		return fmt.Errorf("bind %s: %d symbols do not fill a table of %d bytes", l.path, len(symbols), size)
	}
	copy(unsafe.Slice((*unsafe.Pointer)(unsafe.Pointer(table)), len(symbols)), symbols)
	return nil
}

// Symbol returns the address of name, or of one version of it if name has the form name@VERSION.
func (l *Library) Symbol(name string) (unsafe.Pointer, error) {
	bare, version, _ := strings.Cut(name, "@")
	cName, cVersion := C.CString(bare), C.CString(version)
	defer C.free(unsafe.Pointer(cName))
	defer C.free(unsafe.Pointer(cVersion))
	var result C.wr_dl_result
	C.wr_dl_symbol(l.handle, cName, cVersion, &result)
	if result.value == nil {
		return nil, failure(&result, l.path+" lacks "+name)
	}
	return result.value, nil
}

// File returns the file that the dynamic linker chose, which a bare name does not show.
func (l *Library) File() string { return cmp.Or(C.GoString(C.wr_dl_file(l.handle)), l.path) }

func failure(result *C.wr_dl_result, fallback string) error {
	return errors.New(cmp.Or(C.GoString(&result.reason[0]), fallback))
}
