package hwloc

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// alone reruns the calling test in a process that has not loaded hwloc, and reports whether this is
// that process. The test must write nothing to stderr.
func alone(t *testing.T, env ...string) bool {
	if os.Getenv("WARPRAIL_TEST_ALONE") != "" {
		return true
	}
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = slices.Concat(os.Environ(), env, []string{"WARPRAIL_TEST_ALONE=1", "GORACE=atexit_sleep_ms=0"})
	var stderr strings.Builder
	cmd.Stderr = &stderr
	if out, err := cmd.Output(); err != nil || stderr.Len() > 0 {
		t.Errorf("%v\nstdout: %s\nstderr: %s", err, out, &stderr)
	}
	return false
}

func need(t *testing.T) *Object {
	machine, err := Discover("")
	testenv.Need(t, "hwloc", err)
	return machine
}

func TestThisHost(t *testing.T) {
	if machine := need(t); len(machine.CPUs) < runtime.NumCPU() || len(machine.Children) == 0 {
		t.Errorf("Go counts %d CPUs, but the machine is %+v", runtime.NumCPU(), machine)
	}
}

func TestDiscoverLeavesTheProcessAlone(t *testing.T) {
	need(t)
	// hwloc unloads its plugins when it is done, so only the dynamic linker's log shows them.
	log := filepath.Join(t.TempDir(), "linker")
	if alone(t, "LD_DEBUG=files", "LD_DEBUG_OUTPUT="+log) {
		runtime.LockOSThread()
		state := func() []string {
			status, err := os.ReadFile("/proc/thread-self/status")
			if err != nil {
				t.Fatal(err)
			}
			return append(regexp.MustCompile(`(Sig(Blk|Ign|Cgt)|Cpus_allowed):.*`).FindAllString(string(status), -1), os.Environ()...)
		}
		before := state()
		need(t)
		if after := state(); !slices.Equal(before, after) {
			t.Errorf("signals, affinity and environment went from\n%q\nto\n%q", before, after)
		}
		return
	}
	var loaded []byte
	files, _ := filepath.Glob(log + ".*") // it fails only on a bad pattern
	for _, file := range files {
		text, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		loaded = append(loaded, text...)
	}
	if !strings.Contains(string(loaded), "libhwloc") {
		t.Fatalf("the linker did not log the loading of hwloc:\n%s", loaded)
	}
	if plugin := regexp.MustCompile(`hwloc_\w+\.so|libcuda\.so`).Find(loaded); plugin != nil {
		t.Errorf("%s was loaded", plugin)
	}
}

func TestBadXML(t *testing.T) {
	need(t)
	if !alone(t) {
		return
	}
	file := filepath.Join(t.TempDir(), "host.xml")
	if _, err := Discover(file); !errors.Is(err, fs.ErrNotExist) || !strings.Contains(err.Error(), file) {
		t.Errorf("a missing file: %v", err)
	}
	for _, text := range []string{"", "not XML", `<topology version="2.0"><object type="Machine"`, `<system version="1"></system>`} {
		if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := Discover(file); err == nil || errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), file) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestMissingLibrary(t *testing.T) {
	if os.Getenv("WARPRAIL_TEST_ALONE") == "" {
		need(t)
	}
	for _, library := range []string{filepath.Join(t.TempDir(), "missing.so"), "libm.so.6"} {
		if !alone(t, LibraryEnv+"="+library) {
			continue
		}
		_, err := Discover("")
		for _, want := range []string{os.Getenv(LibraryEnv), LibraryEnv, "libhwloc15"} {
			if !errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, which should name %s", err, want)
			}
		}
	}
}
