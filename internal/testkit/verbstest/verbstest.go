// Package verbstest builds a stand-in for rdma-core's libibverbs and libefa. Its devices are listed in
// testdata/devices.cc.
package verbstest

import (
	"context"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/warprail/warprail/internal/testkit/cxx"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

//go:embed testdata
var sources embed.FS

// dir holds what this process has built.
var dir string

// build compiles the sources as one unit, so that the C++ headers are read once.
var build = sync.OnceValues(func() (path string, err error) {
	dir, err = os.MkdirTemp("", "verbstest")
	if err != nil {
		return "", err
	}
	if err := os.CopyFS(dir, sources); err != nil {
		return "", err
	}
	files, err := fs.Glob(sources, "testdata/*.cc")
	if err != nil {
		return "", err
	}
	var unit strings.Builder
	for _, file := range files {
		fmt.Fprintf(&unit, "#include %q\n", filepath.Join(dir, file))
	}
	path = filepath.Join(dir, "standin.so")
	return path, cxx.BuildLibrary(context.Background(), path, unit.String())
})

// Library returns the stand-in's path. It is built once for each process, whose TestMain calls Remove.
func Library(t testing.TB) string {
	t.Helper()
	path, err := build()
	testenv.Need(t, "g++", err)
	return path
}

// Remove deletes what Library has built.
func Remove() {
	_ = os.RemoveAll(dir) // a leftover is harmless
}
