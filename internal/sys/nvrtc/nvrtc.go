// Package nvrtc binds NVRTC, CUDA's run-time compiler. It is loaded at first use and needs no GPU.
package nvrtc

/*
#cgo CFLAGS: -Wall -Wextra -Wno-unused-parameter
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"github.com/warprail/warprail/cuda"
	"github.com/warprail/warprail/internal/sys/dl"
)

// Library is a loaded NVRTC. It is safe for concurrent use, and never unloaded.
type Library struct {
	Path         string // the file it came from
	Major, Minor int
	Archs        []string // those that it compiles for, such as sm_90

	api *C.wr_nvrtc
}

// loaded maps a Target to a function that finds its library once.
var loaded sync.Map

// Load returns an NVRTC that can compile for the target. If there is none, the error is ErrNotSupported
// and says what to install.
func Load(target Target) (*Library, error) {
	load, _ := loaded.LoadOrStore(target, sync.OnceValues(func() (*Library, error) { return find(target, os.Getenv, open) }))
	return load.(func() (*Library, error))()
}

// open loads one file, or a bare name from the loader's path.
func open(path string) (*Library, error) {
	api := new(C.wr_nvrtc)
	lib, err := dl.Load(path, api, C.WR_NVRTC_NAMES)
	if err != nil {
		return nil, err
	}
	var major, minor C.int
	if C.wr_nvrtc_version(api, &major, &minor) != 0 {
		return nil, errors.New("nvrtcVersion failed")
	}
	l := &Library{Path: lib.File(), Major: int(major), Minor: int(minor), api: api}
	var archs [256]C.int
	for _, arch := range archs[:C.wr_nvrtc_archs(api, &archs[0], C.int(len(archs)))] {
		l.Archs = append(l.Archs, fmt.Sprintf("sm_%d", arch))
	}
	if err := l.loadBuiltins(); err != nil {
		return nil, err
	}
	return l, nil
}

// loadBuiltins loads NVRTC's companion library, from beside it if it is there. NVRTC opens it by
// bare name, which fails outside the loader's path unless a library of that name is loaded already.
func (l *Library) loadBuiltins() error {
	name := fmt.Sprintf("libnvrtc-builtins.so.%d.%d", l.Major, l.Minor)
	folder, _ := filepath.Split(l.Path)
	_, err := dl.Open(folder + name)
	if err != nil {
		_, err = dl.Open(name)
	}
	return err
}

// warmed maps a library's file to the sync.Once of its warmUp.
var warmed sync.Map

// warmUp makes the process's first compilation an empty one. That compilation takes over three
// signals, and hands them back with signal(), which drops the flags that Go's handlers need.
func (l *Library) warmUp() {
	signals := []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGXFSZ}
	dl.KeepSignals(signals, func() { C.wr_nvrtc_compile_empty(l.api) })
}

// Header is a file that programs can include.
type Header struct {
	Name string // as written in an #include, such as warprail/shmem.cuh
	Text string
}

// Headers returns warprail's device headers in a fixed order. The caller must not change them.
func Headers() ([]Header, error) { return headers() }

var headers = sync.OnceValues(func() (list []Header, err error) {
	err = fs.WalkDir(cuda.Headers, "include", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		text, err := cuda.Headers.ReadFile(path)
		list = append(list, Header{Name: strings.TrimPrefix(path, "include/"), Text: string(text)})
		return err
	})
	return list, err
})

// Program is CUDA C++ to compile.
type Program struct {
	Name    string // what the log calls the source
	Source  string
	Arch    string   // such as sm_90
	Options []string // NVRTC's; one that sets the architecture or the dialect replaces the default
}

// Compile turns p into a cubin, as C++17 and with Headers in reach. The log holds any warnings, and
// on failure is part of the error too.
func (l *Library) Compile(p Program) (cubin []byte, log string, err error) {
	list, err := Headers()
	if err != nil {
		return nil, "", fmt.Errorf("read the embedded headers: %w", err)
	}
	options := append(slices.Clone(p.Options), "--no-source-include")
	if !HasOption(options, "-std", "--std") {
		options = append(options, "--std=c++17")
	}
	if !SetsArch(options) {
		options = append(options, "--gpu-architecture="+p.Arch)
	}
	texts := append([]string{p.Name, p.Source}, options...)
	if slices.ContainsFunc(texts, func(s string) bool { return strings.ContainsRune(s, 0) }) {
		return nil, "", fmt.Errorf("compile %s: the source or an option holds a NUL byte", p.Name)
	}

	once, _ := warmed.LoadOrStore(l.Path, new(sync.Once))
	once.(*sync.Once).Do(l.warmUp)
	var pool cStrings
	defer pool.free()
	var headerNames, headerTexts, optionTexts []*C.char
	for _, h := range list {
		headerNames, headerTexts = append(headerNames, pool.add(h.Name)), append(headerTexts, pool.add(h.Text))
	}
	for _, option := range options {
		optionTexts = append(optionTexts, pool.add(option))
	}
	// Editors on Windows start files with a byte order mark, which is no part of the program.
	source := strings.TrimPrefix(p.Source, "\ufeff")
	out := C.wr_nvrtc_compile(l.api, pool.add(p.Name), pool.add(source), C.int(len(list)),
		unsafe.SliceData(headerNames), unsafe.SliceData(headerTexts), C.int(len(options)), &optionTexts[0])
	defer C.free(unsafe.Pointer(out.log))
	defer C.free(unsafe.Pointer(out.cubin))

	log = strings.TrimSpace(C.GoString(out.log))
	if out.failure != nil {
		return nil, log, fmt.Errorf("compile %s with NVRTC %d.%d: %s\n%s", p.Name, l.Major, l.Minor, C.GoString(out.failure), log)
	}
	if out.cubin_size == 0 {
		return nil, log, fmt.Errorf("compile %s: NVRTC made no cubin: it needs a real architecture (sm_90, not compute_90) and no -dlto", p.Name)
	}
	return slices.Clone(unsafe.Slice((*byte)(unsafe.Pointer(out.cubin)), out.cubin_size)), log, nil
}

// SetsArch reports whether an option names the architecture.
func SetsArch(options []string) bool { return HasOption(options, "-arch", "--gpu-architecture") }

// HasOption reports whether an option starts with one of the prefixes.
func HasOption(options []string, prefixes ...string) bool {
	return slices.ContainsFunc(options, func(option string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool {
			return strings.HasPrefix(strings.TrimSpace(option), prefix)
		})
	})
}

// cStrings owns C copies of strings.
type cStrings []*C.char

func (p *cStrings) add(s string) *C.char {
	c := C.CString(s)
	*p = append(*p, c)
	return c
}

func (p *cStrings) free() {
	for _, c := range *p {
		C.free(unsafe.Pointer(c))
	}
}
