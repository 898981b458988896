package device_test

import (
	"bytes"
	"testing"

	"github.com/warprail/warprail/internal/testkit/standin"
)

// Elements of 24 bytes straddle the end of the 2 MiB buffer that copies go through.
func TestCopyStridedLeavesTheGaps(t *testing.T) {
	const size, stride, count = 24, 40, 100000
	ctx, m := t.Context(), open(t, &standin.GPU{})
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	address, err := m.Alloc(count * stride)
	must(err)
	packed, want := make([]byte, count*size), bytes.Repeat([]byte{0xff}, count*stride)
	must(m.CopyIn(ctx, address, want))
	for i := range packed {
		packed[i] = byte(i % 251)
		want[i/size*stride+i%size] = packed[i]
	}
	must(m.CopyStrided(ctx, packed, address, size, stride, true))
	whole, back := make([]byte, len(want)), make([]byte, len(packed))
	must(m.CopyOut(ctx, whole, address))
	must(m.CopyStrided(ctx, back, address, size, stride, false))
	if !bytes.Equal(whole, want) || !bytes.Equal(back, packed) {
		t.Errorf("right on the device: %t; right on the way back: %t", bytes.Equal(whole, want), bytes.Equal(back, packed))
	}
}
