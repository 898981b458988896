package dl

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"unsafe"
)

const libm = "libm.so.6"

type table struct{ sin, cos unsafe.Pointer }

func TestLoadFillsTheTableInOrder(t *testing.T) {
	var got table
	l, err := Load(libm, &got, "sin cos ")
	if err != nil {
		t.Fatal(err)
	}
	cos, err := l.Symbol("cos")
	if err != nil || got.cos != cos || got.sin == nil || got.sin == cos {
		t.Errorf("the table is %v, and cos is at %v (%v)", got, cos, err)
	}
	if file := l.File(); !filepath.IsAbs(file) || filepath.Base(file) != libm {
		t.Errorf("the file is %q", file)
	}
}

func TestFailuresNameTheCauseAndLeaveTheTable(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "absent.so")
	for _, c := range []struct{ path, names, want string }{
		{absent, "sin cos", absent + ": cannot open"},
		{libm, "sin no_such_function", "no_such_function"},
		{libm, "sin cos@NO_SUCH_VERSION", "NO_SUCH_VERSION"},
		{libm, "sin cos tan", "3 symbols"},
		{libm, "", "0 symbols"},
	} {
		var got table
		if _, err := Load(c.path, &got, c.names); err == nil || !strings.Contains(err.Error(), c.want) || got != (table{}) {
			t.Errorf("%q from %s: got %v and the table %v, want an error with %q", c.names, c.path, err, got, c.want)
		}
	}
}

func TestConcurrentFailuresKeepTheirOwnReasons(t *testing.T) {
	dir := t.TempDir()
	var group sync.WaitGroup
	for i := range 16 {
		group.Go(func() {
			path := filepath.Join(dir, fmt.Sprint(i, ".so"))
			for range 100 {
				if _, err := Open(path); err == nil || !strings.HasPrefix(err.Error(), path+": cannot open") {
					t.Errorf("%s: got %v", path, err)
					return
				}
			}
		})
	}
	group.Wait()
}

func TestPath(t *testing.T) {
	for value, want := range map[string]string{"": libm, " \t": libm, " /opt/libm.so\r": "/opt/libm.so"} {
		t.Setenv("DL_TEST_PATH", value)
		if got := Path("DL_TEST_PATH", libm); got != want {
			t.Errorf("with %q the path is %q, want %q", value, got, want)
		}
	}
}
