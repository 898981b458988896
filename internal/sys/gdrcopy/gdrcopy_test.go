package gdrcopy

import (
	"bytes"
	"errors"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/gdrcopytest"
)

// pages returns n whole pages of the stand-in's device memory, and their address.
func pages(t *testing.T, n int) ([]byte, uint64) {
	memory, err := unix.Mmap(-1, 0, (n+1)*Page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := unix.Munmap(memory); err != nil {
			t.Error(err)
		}
	})
	start := uint64(uintptr(unsafe.Pointer(&memory[0])))
	return memory[-start%Page:][:n*Page], start + -start%Page
}

func mapped(t *testing.T, address, length uint64) *Mapping {
	m, err := Map(address, length)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := m.Close(); err != nil {
			t.Error(err)
		}
	})
	return m
}

func TestAnyRangeIsWrittenByTheFenceAndReadBack(t *testing.T) {
	gdrcopytest.Use(t)
	memory, address := pages(t, 2)
	rapid.Check(t, func(t *rapid.T) {
		clear(memory)
		want := make([]byte, len(memory))
		start := rapid.IntRange(0, Page+100).Draw(t, "start")
		length := rapid.IntRange(100, 2*Page-start).Draw(t, "length")
		m, err := Map(address+uint64(start), uint64(length))
		if err != nil {
			t.Fatal(err)
		}
		src := rapid.SliceOfN(rapid.Byte(), 0, 100).Draw(t, "bytes")
		offset := length - len(src) - rapid.IntRange(0, length-len(src)).Draw(t, "from the end")
		m.Write(uint64(offset), src)
		if !bytes.Equal(memory, want) {
			t.Error("the stand-in showed a write before the fence")
		}
		copy(want[start+offset:], src)
		m.Fence()
		if !bytes.Equal(memory, want) {
			t.Error("the memory is wrong after the fence")
		}
		got := make([]byte, len(src))
		m.Read(got, uint64(offset))
		if !bytes.Equal(got, src) {
			t.Errorf("read %x, want %x", got, src)
		}
		if err := errors.Join(m.Close(), m.Close()); err != nil {
			t.Error(err)
		}
	})
}

func TestWordsInAnUnalignedCopyDoNotTear(t *testing.T) {
	gdrcopytest.Use(t)
	memory, address := pages(t, 1)
	m := mapped(t, address, Page)
	written, read := (*uint64)(unsafe.Pointer(&memory[8])), (*uint64)(unsafe.Pointer(&memory[72]))
	var stop atomic.Bool
	var kernel sync.WaitGroup
	defer kernel.Wait()
	defer stop.Store(true)
	kernel.Go(func() {
		for next := uint64(0); !stop.Load(); next = ^next {
			atomic.StoreUint64(read, next)
			if seen := atomic.LoadUint64(written); seen != 0 && seen != math.MaxUint64 {
				t.Errorf("a write tore: %#x", seen)
				return
			}
		}
	})
	got := make([]byte, 14)
	for i := range 20000 {
		m.Write(5, bytes.Repeat([]byte{byte(-(i % 2))}, 14))
		m.Read(got, 69)
		if bytes.Count(got[3:11], got[3:4]) != 8 {
			t.Fatalf("a read tore: %x", got[3:11])
		}
	}
}

func TestAccessOutsideTheRangePanics(t *testing.T) {
	gdrcopytest.Use(t)
	_, address := pages(t, 1)
	m, closed := mapped(t, address+8, 16), mapped(t, address, 8)
	if err := closed.Close(); err != nil {
		t.Fatal(err)
	}
	for name, access := range map[string]func(){
		"past the end": func() { m.Write(9, make([]byte, 8)) },
		"wrapping":     func() { m.Read(make([]byte, 2), math.MaxUint64) },
		"word":         func() { m.Word(16) },
		"closed":       closed.Fence,
	} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("%s: no panic", name)
				}
			}()
			access()
		}()
	}
	for _, bad := range [][2]uint64{{address, 0}, {address, math.MaxUint64}, {math.MaxUint64 - 8, 4}} {
		if _, err := Map(bad[0], bad[1]); !errors.Is(err, errs.ErrOutOfRange) {
			t.Errorf("%d bytes at %#x: got %v", bad[1], bad[0], err)
		}
	}
}

func TestEachAbsenceHasItsOwnRemedy(t *testing.T) {
	library := gdrcopytest.Use(t)
	_, address := pages(t, 1)
	refused := func(want string) {
		t.Helper()
		if _, err := Map(address, Page); !errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if version, err := Probe(); version != "2.5" || err != nil {
		t.Errorf("got version %q, %v", version, err)
	}
	library.FillBAR()
	refused("BAR1")
	library.RemoveModule()
	refused("gdrdrv kernel module")
	t.Setenv(config.EnvLibGDRAPI, filepath.Join(t.TempDir(), "absent.so"))
	refused("install GDRCopy, or set WARPRAIL_LIBGDRAPI")
	t.Setenv(config.EnvLibGDRAPI, " libm.so.6\r")
	refused("gdr_open")

	for access, want := range map[error]string{nil: "one release", os.ErrNotExist: "load the", os.ErrPermission: "allow this user"} {
		if got := whyClosed(access); !strings.Contains(got, want) {
			t.Errorf("after %v: got %q, want %q", access, got, want)
		}
	}
}
