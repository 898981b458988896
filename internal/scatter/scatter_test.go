package scatter

import (
	"math/rand/v2"
	"testing"
	"unsafe"
)

func TestMatchesAPlainLoop(t *testing.T) {
	const key = 0xabc << 40
	random := rand.New(rand.NewPCG(1, 2))
	for n := range 300 {
		var got, want [64]uint64
		pairs := make([][2]uint64, n)
		for i := range pairs {
			at, value := random.Uint64N(64), random.Uint64()
			pairs[i], want[at] = [2]uint64{8*at ^ key, value}, value
		}
		if Words(unsafe.Pointer(&got), pairs, key); got != want {
			t.Fatalf("%d pairs gave %x, want %x", n, got, want)
		}
	}
}
