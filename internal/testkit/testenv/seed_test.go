package testenv_test

import (
	"fmt"
	"runtime"
	"testing"

	"github.com/warprail/warprail/internal/testkit/testenv"
)

// recorder is a testing.TB that keeps what a helper reports.
type recorder struct {
	testing.TB
	logged, failure string
}

func (r *recorder) Logf(format string, args ...any) { r.logged += fmt.Sprintf(format, args...) }

func (r *recorder) Fatalf(format string, args ...any) {
	r.failure = fmt.Sprintf(format, args...)
	runtime.Goexit()
}

func TestSeed(t *testing.T) {
	for _, c := range []struct {
		value           string
		seed            uint64
		logged, failure string
	}{
		{value: "", seed: 1, logged: "seed 1; replay with WARPRAIL_TEST_SEED=1"},
		{value: "0", seed: 0, logged: "seed 0; replay with WARPRAIL_TEST_SEED=0"},
		{value: "42", seed: 42, logged: "seed 42; replay with WARPRAIL_TEST_SEED=42"},
		{value: "-1", failure: `WARPRAIL_TEST_SEED="-1": want a decimal number from 0 to 2^64-1`},
		{value: "random", failure: `WARPRAIL_TEST_SEED="random": want a decimal number from 0 to 2^64-1`},
	} {
		t.Setenv("WARPRAIL_TEST_SEED", c.value)
		var seed uint64
		r, done := &recorder{TB: t}, make(chan struct{})
		go func() {
			defer close(done)
			seed = testenv.Seed(r)
		}()
		<-done
		if seed != c.seed || r.logged != c.logged || r.failure != c.failure {
			t.Errorf("%q gave seed %d, log %q and failure %q; want %+v", c.value, seed, r.logged, r.failure, c)
		}
	}
}
