package testenv

import (
	"os"
	"strconv"
	"testing"
)

const seedVariable = "WARPRAIL_TEST_SEED"

// Seed returns the seed of a suite's random choices: 1, unless WARPRAIL_TEST_SEED gives another.
// It logs the seed with t, so that a failure says how to replay it. A value that is not an unsigned
// decimal number fails t.
func Seed(t testing.TB) uint64 {
	t.Helper()
	seed := uint64(1)
	if text := os.Getenv(seedVariable); text != "" {
		var err error
		seed, err = strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatalf("%s=%q: want a decimal number from 0 to 2^64-1", seedVariable, text)
		}
	}
	t.Logf("seed %d; replay with %s=%d", seed, seedVariable, seed)
	return seed
}
