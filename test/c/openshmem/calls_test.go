package openshmem

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport/backend"
)

var includes = []string{"-I" + filepath.Join(ctest.Root(), "c", "include"), "-I" + filepath.Join(ctest.Root(), "cuda", "include")}

// compile runs a compiler at its strictest, without linking.
func compile(t *testing.T, compiler string, args ...string) {
	t.Helper()
	args = slices.Concat([]string{"-Wall", "-Wextra", "-pedantic", "-Werror"}, includes, args)
	if out, err := exec.Command(compiler, args...).CombinedOutput(); err != nil {
		t.Fatalf("%s %q: %v\n%s", compiler, args, err, out)
	}
}

// over gives the setting for a transport, or skips the test if this host lacks that.
func over(t *testing.T, transport string) string {
	t.Helper()
	if transport != "ipc" {
		spec, err := backend.Parse(transport)
		if err != nil {
			t.Fatal(err)
		}
		endpoint, err := backend.Open(spec, backend.Options{})
		testenv.Need(t, "fabric", err)
		if err := endpoint.Close(); err != nil {
			t.Fatal(err)
		}
	}
	return "WARPRAIL_TRANSPORT=" + transport
}

// Every call for every type: by its own name, by C11's generic one and by C++'s.
func TestCalls(t *testing.T) {
	cxx, folder := cudatest.CXX(t), t.TempDir()
	var objects []string
	build := func(name, compiler string, flags ...string) {
		object := filepath.Join(folder, name+flags[0]+".o")
		compile(t, compiler, append(flags, "-fPIE", "-c", "-o", object, "testdata/"+name+".c")...)
		objects = append(objects, object)
	}
	for _, name := range []string{"rma", "atomic", "wait", "collective"} {
		build(name, "gcc", "-std=c11")
		build(name, cxx, "-std=c++11", "-xc++")
	}
	for _, name := range []string{"main", "team", "memory", "threads"} {
		build(name, "gcc", "-std=c11")
	}
	programs := map[string]string{}
	for _, link := range []string{"-pie", "-no-pie"} {
		programs[link] = ctest.Compile(t, cxx, append([]string{link}, objects...)...)
	}
	for _, c := range []struct {
		transport, link, args string
		pes                   int
	}{
		{"ipc", "-pie", "globals generic", 3},
		{"ipc", "-no-pie", "globals", 4},
		{"ipc", "-pie", "heap", 4},
		{"fabric:tcp", "-no-pie", "heap", 3},
		{"fabric:tcp", "-pie", "globals", 3},
	} {
		t.Run(c.transport+" "+c.link+" "+c.args, func(t *testing.T) {
			settings := []string{over(t, c.transport), "SHMEM_SYMMETRIC_SIZE=8M", "WARPRAIL_LOG=error"} // a full heap warns
			passes(t, c.pes, settings, append([]string{programs[c.link]}, strings.Fields(c.args)...)...)
		})
	}
}

// passes runs a job in which every PE must reach its last line.
func passes(t *testing.T, pes int, settings []string, command ...string) {
	t.Helper()
	result := ctest.Run(t, pes, settings, command...)
	result.Succeeded(t)
	if strings.Count(result.Stdout, "passed\n") != pes {
		t.Fatalf("not every PE of %d passed:\n%s", pes, result.Stdout)
	}
}
