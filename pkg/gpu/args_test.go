package gpu

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math"
	"strings"
	"testing"
	"unsafe"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks that err has the text and, unless that is nil, matches target.
func wantError(t testing.TB, err, target error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) || (target != nil && !errors.Is(err, target)) {
		t.Errorf("got error %v, want %v with %q", err, target, text)
	}
}

func TestPackArgs(t *testing.T) {
	d := &Device{}
	type pair struct{ a, b uint16 }
	got, err := packArgs(d, []uintptr{1, 8, 4, 4, 2, 8},
		[]any{true, &Buffer[int]{dev: d, addr: 0x1234}, float32(1), pair{5, 6}, [2]int8{-1, 7}, uintptr(9)})
	must(t, err)
	var want []byte
	for _, v := range []any{uint8(1), uint64(0x1234), math.Float32bits(1), []uint16{5, 6}, []byte{255, 7}, uint64(9)} {
		want, err = binary.Append(want, binary.NativeEndian, v)
		must(t, err)
	}
	if !bytes.Equal(got, want) {
		t.Errorf("got % x, want % x", got, want)
	}
}

func TestBadArgs(t *testing.T) {
	d := &Device{}
	freed := &Buffer[int]{dev: d, adopted: true}
	must(t, freed.Free())
	for _, c := range []struct {
		arg  any
		want string
	}{
		{1, "argument 1 of 1 (int): int does not say its size; convert it to int32 or int64"},
		{uint(1), "uint32 or uint64"},
		{int32(1), "it has 4 bytes and the parameter has 8"},
		{nil, "uintptr(0)"},
		{(*Buffer[int])(nil), "it is nil"},
		{new(int64), "Go's memory"},
		{unsafe.Pointer(new(int64)), "Go's memory"},
		{[]float32{1, 2}, "Go's memory"},
		{"text", "Go's memory"},
		{struct{ N [1]int }{}, "field N: int does not"},
		{struct{ B *Buffer[int] }{}, "field B"},
		{freed, "the buffer is closed"},
		{&Buffer[int]{dev: &Device{info: Info{Ordinal: 1}}}, "belongs to GPU 1, not GPU 0"},
	} {
		_, err := packArgs(d, []uintptr{8}, []any{c.arg})
		wantError(t, err, nil, c.want)
	}
	_, err := packArgs(d, []uintptr{8, 8}, []any{int64(1)})
	wantError(t, err, nil, "takes 2 arguments and was given 1")
}

func TestShape(t *testing.T) {
	grid, block, err := Shape{Grid: 5, GridZ: 2, Block: 32, BlockY: 8, SharedBytes: 100}.dimensions(256, 100)
	if err != nil || grid != [3]uint32{5, 1, 2} || block != [3]uint32{32, 8, 1} {
		t.Errorf("grid %v, block %v, error %v", grid, block, err)
	}
	for want, s := range map[string]Shape{
		"Grid is 0":          {Block: 1},
		"Grid is 4294967297": {Grid: 1<<32 + 1, Block: 1},
		"GridY is 65536":     {Grid: 1, GridY: 1 << 16, Block: 1},
		"Block is -1":        {Grid: 1, Block: -1},
		"512 threads":        {Grid: 1, Block: 32, BlockZ: 16},
		"SharedBytes is 101": {Grid: 1, Block: 1, SharedBytes: 101},
	} {
		_, _, err := s.dimensions(256, 100)
		wantError(t, err, ErrOutOfRange, want)
	}
}

func TestBadElements(t *testing.T) {
	_, err := Alloc[string](&Device{}, 1)
	wantError(t, err, nil, "element type string")
	_, err = AllocHost[int64](&Device{}, -1)
	wantError(t, err, ErrOutOfRange, "-1 elements")
	_, err = Adopt[int64](&Device{}, 8, math.MaxInt/4)
	wantError(t, err, ErrOutOfRange, "elements of 8 bytes")
}

func TestAwaitEndsWithContext(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	cause, polls := errors.New("enough"), 0
	err := await(ctx, func() (bool, error) {
		polls++
		if polls == 50 {
			cancel(cause)
		}
		return false, nil
	})
	if !errors.Is(err, cause) || polls != 50 {
		t.Errorf("%v after %d polls", err, polls)
	}
}
