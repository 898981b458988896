package habits

import (
	"maps"
	"path/filepath"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/testkit/ctest"
)

func sourceFolder() string { return filepath.Join(ctest.Root(), "test", "c", "habits", "testdata") }

// objects holds the path of each source file's object, by the file's name.
type objects map[string]string

// compileAll compiles the C++ and CUDA files side by side.
func compileAll(t *testing.T) objects {
	sources, err := filepath.Glob(filepath.Join(sourceFolder(), "*.c[cu]"))
	if err != nil {
		t.Fatal(err)
	}
	compile, folder, all := ctest.ObjectCompiler(t), t.TempDir(), objects{}
	var group errgroup.Group
	for _, source := range sources {
		object := filepath.Join(folder, filepath.Base(source)+".o")
		all[filepath.Base(source)] = object
		group.Go(func() error {
			_, err := compile(source, object, append(ctest.UnlessRun(), "-O1")...)
			return err
		})
	}
	if err := group.Wait(); err != nil {
		t.Fatal(err)
	}
	return all
}

func (o objects) of(names ...string) (paths []string) {
	for _, name := range names {
		paths = append(paths, o[name])
	}
	return paths
}

func (o objects) without(name string) []string {
	return o.of(slices.DeleteFunc(slices.Sorted(maps.Keys(o)), func(each string) bool { return each == name })...)
}
