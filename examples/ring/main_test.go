package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/tool/supervisor"
	"github.com/warprail/warprail/internal/transport/fabric"
	"github.com/warprail/warprail/pkg/gpu"
)

// Under the launcher, the test binary is the example.
func TestMain(m *testing.M) {
	if os.Getenv("WARPRAIL_RANK") != "" {
		main()
		return
	}
	m.Run()
}

func TestHostRing(t *testing.T) {
	t.Setenv("WARPRAIL_GPU", "none")
	checkRing(t, "host memory, from Go, with no GPU")
}

func TestKernelRing(t *testing.T) {
	_, err := gpu.Devices()
	testenv.Need(t, "gpu", err)
	checkRing(t, "device memory, from a kernel")
}

func checkRing(t *testing.T, how string) {
	_, err := fabric.Version()
	testenv.Need(t, "fabric", err)
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	const n = 3
	var want []string
	for rank := range n {
		want = append(want, fmt.Sprintf("PE %d of %d received %d in %s\n", rank, n, (rank+n-1)%n, how))
	}
	for name, start := range map[string]func(io.Writer) error{
		"one process": func(out io.Writer) error { return run(t.Context(), n, out) },
		"launched": func(out io.Writer) error {
			return supervisor.Run(t.Context(), supervisor.Job{Size: n, Command: []string{self}, Stdout: out, Stderr: os.Stderr})
		},
	} {
		r, w := io.Pipe()
		go func() { w.CloseWithError(start(w)) }()
		out, err := io.ReadAll(r)
		if got := slices.Sorted(strings.Lines(string(out))); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v; want %q", name, got, err, want)
		}
	}
}
