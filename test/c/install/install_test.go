package install_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warprail/warprail/c"
	"github.com/warprail/warprail/cuda"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

// tree is the prefix of an installation.
type tree string

func (p tree) path(name string) string { return filepath.Join(string(p), name) }

// shell runs a script in a folder, set up as the manual says, and returns its standard output.
func (p tree) shell(t *testing.T, folder, script string, args ...string) string {
	t.Helper()
	result := p.try(t, folder, script, args...)
	if result.Status != 0 {
		t.Fatalf("%s: status %d\n%s%s", script, result.Status, result.Stdout, result.Stderr)
	}
	return result.Stdout
}

func (p tree) try(t *testing.T, folder, script string, args ...string) ctest.Result {
	t.Helper()
	settings := []string{"PATH=" + p.path("bin") + ":" + os.Getenv("PATH"), "PKG_CONFIG_PATH=" + p.path("lib/pkgconfig"),
		"CMAKE_PREFIX_PATH=" + string(p), "WARPRAIL_GPU=auto", "MAKEFLAGS="}
	return ctest.Exec(t, settings, append([]string{"bash", "-ec", `cd "$0"; ` + script, folder}, args...)...)
}

func need(t *testing.T, program string) {
	t.Helper()
	if _, err := exec.LookPath(program); err != nil {
		testenv.Need(t, program, fmt.Errorf("%w: %w", errs.ErrNotSupported, err))
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// runMake runs make in the checkout. It may have to build everything, and so has no time limit.
func runMake(t *testing.T, args ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "make", append([]string{"-C", ctest.Root()}, args...)...)
	cmd.Env = append(os.Environ(), "MAKEFLAGS=")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("make %q: %v\n%s", args, err, out)
	}
}

// installed returns a tree that is no longer where it was installed.
func installed(t *testing.T) tree {
	work := t.TempDir()
	moved := filepath.Join(work, "moved")
	if ctest.Prebuilt() != "" {
		ctest.Exec(t, nil, "cp", "-a", ctest.Prebuilt(), moved).Succeeded(t)
		return tree(moved)
	}
	const prefix = "/opt/it's a prefix"
	stage := filepath.Join(work, "a stage")
	runMake(t, "install", "DESTDIR="+stage, "PREFIX="+prefix)
	must(t, os.Rename(stage+prefix, moved))
	return tree(moved)
}

func TestInstalledTree(t *testing.T) {
	p := installed(t)
	for name, test := range map[string]func(*testing.T, tree){
		"files": testFiles, "versions": testVersions, "completions": testCompletions, "dist": testDist,
		"cmake versions": testCMakeVersions, "cmake example": testCMakeExample,
		"nvshmem example": testNVSHMEMExample, "go example": testGoExample,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, p)
		})
	}
}

func testFiles(t *testing.T, p tree) {
	for _, headers := range []fs.FS{c.Headers, cuda.Headers} {
		must(t, fs.WalkDir(headers, "include", func(name string, _ fs.DirEntry, _ error) error {
			_, err := os.Stat(p.path(name))
			return err
		}))
	}
	for link, want := range map[string]string{"libwarprail.so": "libwarprail.so.0", "libwarprail.so.0": "libwarprail.so." + c.Version()} {
		if got, err := os.Readlink(p.path("lib/" + link)); got != want {
			t.Errorf("%s leads to %q (%v), and not to %s", link, got, err, want)
		}
	}
	p.shell(t, string(p), `cmp share/doc/warprail/LICENSE "$1/LICENSE"`, ctest.Root())
}

func testVersions(t *testing.T, p tree) {
	var info struct{ Version string }
	must(t, json.Unmarshal([]byte(p.shell(t, "/", "warprail info --json")), &info))
	if got := p.shell(t, "/", "warprail --version"); got != "warprail version "+c.Version()+"\n" || info.Version != c.Version() {
		t.Errorf("--version gives %q and info %q, for %s", got, info.Version, c.Version())
	}
	checkProgram(t, p)
}

// checkProgram builds a C program with pkg-config's flags, as a makefile's shell reads them.
func checkProgram(t *testing.T, p tree) {
	need(t, "pkg-config")
	got := p.shell(t, t.TempDir(), `pkg-config --modversion warprail
		eval "gcc -Wall -Wextra -Werror \"\$1\" $(pkg-config --cflags --libs warprail)"
		WARPRAIL_GPU=none warprail run -n 2 -- ./a.out`, filepath.Join(ctest.Root(), "test/c/install/testdata/version.c"))
	if want := fmt.Sprintf("%[1]s\n%[1]s from PE 1\n", c.Version()); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func testCompletions(t *testing.T, p tree) {
	p.shell(t, p.path("share"), `source bash-completion/completions/warprail; complete -p warprail
		grep -qx '#compdef warprail' zsh/site-functions/_warprail
		grep -q '^complete -c warprail' fish/vendor_completions.d/warprail.fish
		warprail __complete bench ping | grep -qx pingpong`)
}

func testDist(t *testing.T, p tree) {
	if ctest.Prebuilt() != "" {
		t.Skip("make dist needs Go")
	}
	work := filepath.Join(t.TempDir(), "with space")
	runMake(t, "dist", "DISTDIR="+work)
	name := strings.TrimSpace(p.shell(t, work, `name=warprail-$1-linux-$(uname -m); tar -xzf "$name.tar.gz"; echo "$name"`, c.Version()))
	unpacked := tree(filepath.Join(work, name))
	const list = `find . -printf '%p %m %l\n' | sort`
	if got, want := p.shell(t, string(unpacked), list), p.shell(t, string(p), list); got != want {
		t.Errorf("the tarball has\n%s\nand make install gives\n%s", got, want)
	}
	checkProgram(t, unpacked)
}
