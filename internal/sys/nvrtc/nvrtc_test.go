package nvrtc

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

func TestCompile(t *testing.T) {
	lib, err := Load(Target{Arch: "sm_90"})
	testenv.Need(t, "nvrtc", err)
	const kernel = "extern \"C\" __global__ void k(int* p) { *p = 1; }\r\n"
	for _, c := range []struct {
		name, source, option string
		log, err             string
	}{
		{name: "embedded header", source: "#include <warprail/abi.h>\n" + kernel},
		{name: "byte order mark", source: "\ufeff" + kernel},
		{name: "default dialect", source: "static_assert(__cplusplus == 201703L);" + kernel},
		{name: "chosen dialect", source: "static_assert(__cplusplus > 201703L);" + kernel, option: "-std=c++20"},
		{name: "warning", source: "__global__ void k() { int idle; }", log: "idle"},
		{name: "error", source: "\n__global__ void k() { missing(); }", log: "missing", err: `t.cu(2): error: identifier "missing"`},
		{name: "unknown option", source: kernel, option: "--nonsense", log: "nonsense", err: "nonsense"},
		{name: "virtual architecture", source: kernel, option: "-arch=compute_90", err: "no cubin"},
		{name: "NUL", source: kernel + "\x00 more", err: "NUL"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cubin, log, err := lib.Compile(Program{Name: "t.cu", Source: c.source, Arch: "sm_90", Options: strings.Fields(c.option)})
			if !strings.Contains(log, c.log) || (c.log == "") != (log == "") {
				t.Errorf("log %q, want %q", log, c.log)
			}
			if c.err == "" && (err != nil || !bytes.HasPrefix(cubin, []byte("\x7fELF"))) {
				t.Errorf("no cubin: %v", err)
			}
			if c.err != "" && (err == nil || !strings.Contains(err.Error(), c.err)) {
				t.Errorf("error %v, want %q", err, c.err)
			}
		})
	}
}

// signalActions returns the kernel's struct sigaction for every signal.
func signalActions() (actions [65][4]uint64) {
	for sig := 1; sig < len(actions); sig++ {
		if _, _, errno := unix.RawSyscall6(unix.SYS_RT_SIGACTION, uintptr(sig), 0, uintptr(unsafe.Pointer(&actions[sig])), 8, 0, 0); errno != 0 {
			panic(errno)
		}
	}
	return actions
}

// Taken before any test can load NVRTC.
var actionsAtStart = signalActions()

func TestCompileKeepsSignalHandlers(t *testing.T) {
	lib, err := Load(Target{Arch: "sm_90"})
	testenv.Need(t, "nvrtc", err)
	if _, _, err := lib.Compile(Program{Name: "t.cu", Source: "__global__ void k() {}", Arch: "sm_90"}); err != nil {
		t.Fatal(err)
	}
	for sig, action := range signalActions() {
		if action != actionsAtStart[sig] {
			t.Errorf("the action of signal %d went from %x to %x", sig, actionsAtStart[sig], action)
		}
	}
}

func TestFind(t *testing.T) {
	const site = "lib/python3.12/site-packages/nvidia/"
	for _, c := range []struct{ variable, value, file string }{
		{"WARPRAIL_NVRTC", "my.so", "my.so"},
		{"WARPRAIL_NVRTC", "", "lib/libnvrtc.so.13"},
		{"WARPRAIL_NVRTC", "", "libnvrtc.so.12"},
		{"CUDA_HOME", "", "lib64/libnvrtc.so.12"},
		{"CUDA_PATH", "", "targets/x86_64-linux/lib/libnvrtc.so.13"},
		{"CONDA_PREFIX", "", "lib/libnvrtc.so.13"},
		{"CONDA_PREFIX", "", site + "cu13/lib/libnvrtc.so.13"},
		{"VIRTUAL_ENV", "", site + "cuda_nvrtc/lib/libnvrtc.so.12"},
		{"PYTHONPATH", "", "nvidia/cu13/lib/libnvrtc.so.13"},
		{"HOME", "", ".local/" + site + "cu13/lib/libnvrtc.so.13"},
		{"PATH", "bin", site + "cu13/lib/libnvrtc.so.13"},
	} {
		root := filepath.Join(t.TempDir(), "odd [name]")
		want := filepath.Join(root, c.file)
		for _, file := range []string{want, filepath.Join(root, "bin", "python3")} {
			if err := errors.Join(os.MkdirAll(filepath.Dir(file), 0o700), os.WriteFile(file, nil, 0o600)); err != nil {
				t.Fatal(err)
			}
		}
		env := map[string]string{c.variable: filepath.Join(root, c.value)}
		_, err := find(Target{}, func(name string) string { return env[name] }, func(path string) (*Library, error) {
			if path != want {
				return nil, fmt.Errorf("%s: cannot open", path)
			}
			return &Library{Major: 13}, nil
		})
		if err != nil {
			t.Errorf("%s with %s: %v", c.variable, c.file, err)
		}
	}
}

func TestNamedLibraryHasNoFallback(t *testing.T) {
	dir := t.TempDir()
	for value, reason := range map[string]string{
		dir:                             "no usable libnvrtc.so",
		filepath.Join(dir, "absent.so"): "cannot open",
		" libm.so.6\r\n":                "undefined symbol",
	} {
		_, err := find(Target{}, func(string) string { return value }, open)
		if !errors.Is(err, errs.ErrNotSupported) {
			t.Fatalf("%q: %v", value, err)
		}
		for _, want := range []string{reason, "WARPRAIL_NVRTC=" + strings.TrimSpace(value), "pip install"} {
			if !strings.Contains(err.Error(), want) {
				t.Errorf("%q is missing from: %v", want, err)
			}
		}
	}
}

func TestFindSuitsTheTarget(t *testing.T) {
	thirteen := &Library{Path: "13.0", Major: 13, Archs: []string{"sm_75", "sm_90", "sm_100"}}
	twelve := &Library{Path: "12.4", Major: 12, Minor: 4, Archs: []string{"sm_70", "sm_75", "sm_90"}}
	old := &Library{Path: "12.3", Major: 12, Minor: 3, Archs: twelve.Archs}
	for _, c := range []struct {
		target Target
		found  []*Library // in the order of the search
		want   string     // a path, or part of the error
	}{
		{Target{"sm_90", 13}, []*Library{thirteen, twelve}, "13.0"},
		{Target{"sm_70", 13}, []*Library{thirteen, twelve}, "12.4"},
		{Target{"sm_90", 12}, []*Library{thirteen, twelve}, "12.4"},
		{Target{"sm_100", 13}, []*Library{twelve, thirteen}, "13.0"},
		{Target{"sm_90", 13}, []*Library{old, twelve}, "12.4"},
		{Target{"sm_70", 13}, []*Library{old, thirteen}, "12.3"},
		{Target{"sm_70", 13}, []*Library{thirteen}, "13.0 is version 13.0, which compiles for sm_75 sm_90 sm_100, and not for this GPU's sm_70"},
		{Target{"sm_90", 12}, []*Library{thirteen}, "a driver for CUDA 12 cannot run"},
	} {
		lib, err := find(c.target, func(string) string { return "" }, func(path string) (*Library, error) {
			if i := slices.Index(sonames, path); i >= 0 && i < len(c.found) {
				return c.found[i], nil
			}
			return nil, fmt.Errorf("%s: cannot open", path)
		})
		if err == nil && lib.Path != c.want || err != nil && (!errors.Is(err, errs.ErrNotSupported) || len(c.want) == 4 || !strings.Contains(err.Error(), c.want)) {
			t.Errorf("%+v: got %v and error %v, want %s", c.target, lib, err, c.want)
		}
	}
}

func TestLoadKnowsTheArchitectures(t *testing.T) {
	_, err := Load(Target{Arch: "sm_90"})
	testenv.Need(t, "nvrtc", err)
	if _, err := Load(Target{Arch: "sm_20"}); !errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), "sm_90") {
		t.Errorf("for a GPU that no NVRTC supports: %v", err)
	}
}
