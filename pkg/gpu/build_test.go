package gpu

import (
	"bytes"
	_ "embed"
	"errors"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"golang.org/x/sync/errgroup"
	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/sys/nvrtc"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

//go:embed testdata/kernels.cu
var kernels string

// useCache gives the test an empty cache, and returns its folder.
func useCache(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "cache")
	t.Setenv("WARPRAIL_CACHE_DIR", dir)
	return dir
}

func cubinOf(t *testing.T, source string, options ...string) []byte {
	t.Helper()
	b, err := newBuild(source, "sm_90", options)
	testenv.Need(t, "nvrtc", err)
	cubin, err := b.cubin()
	must(t, err)
	return cubin
}

// nvccImage builds the test kernels as "ptx", "cubin" or "fatbin".
func nvccImage(t *testing.T, kind, arch string) []byte {
	t.Helper()
	source, image := filepath.Join(t.TempDir(), "k.cu"), filepath.Join(t.TempDir(), "k."+kind)
	must(t, os.WriteFile(source, []byte(kernels), 0o600))
	cmd := exec.CommandContext(t.Context(), cudatest.NVCC(t), "-ccbin", cudatest.CXX(t), "-"+kind, "-arch="+arch, "-o", image, source)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	data, err := os.ReadFile(image)
	must(t, err)
	return data
}

func TestCacheRepairsDamage(t *testing.T) {
	dir, code, compiles := useCache(t), []byte("some device code"), 0
	fetch := func(wantCompiles int) {
		t.Helper()
		got, err := cached(digest{1}, func() ([]byte, error) { compiles++; return code, nil })
		if err != nil || !bytes.Equal(got, code) || compiles != wantCompiles {
			t.Fatalf("got %q and error %v after %d compiles, want %d", got, err, compiles, wantCompiles)
		}
	}
	fetch(1)
	fetch(1)
	files, err := filepath.Glob(filepath.Join(dir, "*"))
	if len(files) != 1 {
		t.Fatalf("the cache holds %v: %v", files, err)
	}
	good := seal(digest{1}, code)
	for i, damaged := range [][]byte{nil, good[:len(good)-1], append(bytes.Clone(good), 0), seal(digest{2}, code)} {
		must(t, os.WriteFile(files[0], damaged, 0o600))
		fetch(2 + i)
		fetch(2 + i)
	}
}

func TestCacheWithConcurrentWriters(t *testing.T) {
	dir, code := useCache(t), bytes.Repeat([]byte("code"), 1<<14)
	var g errgroup.Group
	for range 8 {
		g.Go(func() error {
			for key := range byte(10) {
				got, err := cached(digest{key}, func() ([]byte, error) { return code, nil })
				if err != nil || !bytes.Equal(got, code) {
					return errors.Join(err, errors.New("wrong code"))
				}
			}
			return nil
		})
	}
	must(t, g.Wait())
	if files, err := os.ReadDir(dir); len(files) != 10 {
		t.Errorf("the cache holds %v: %v", files, err)
	}
}

func TestUnwritableCache(t *testing.T) {
	file := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(file, nil, 0o600))
	compile := func() ([]byte, error) { return []byte("code"), nil }
	t.Setenv("WARPRAIL_CACHE_DIR", file)
	_, err := cached(digest{}, compile)
	wantError(t, err, nil, "WARPRAIL_CACHE_DIR")

	t.Setenv("WARPRAIL_CACHE_DIR", "")
	t.Setenv("XDG_CACHE_HOME", file)
	if got, err := cached(digest{}, compile); string(got) != "code" {
		t.Errorf("with an unwritable default folder: %q, %v", got, err)
	}
}

// Moving a character from any input to the next must change the key.
func TestKeySeparatesInputs(t *testing.T) {
	key := func(s []string) digest {
		return buildKey(s[0], nvrtc.Program{Source: s[1], Arch: s[2], Options: s[3:5]}, []nvrtc.Header{{Name: s[5], Text: s[6]}})
	}
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		must(t, seed.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOfN(rapid.RuneFrom([]rune(`a "\{}[]`)), 1, 3, -1)
		inputs := rapid.SliceOfN(text, 7, 7).Draw(t, "inputs")
		i := rapid.IntRange(0, 5).Draw(t, "i")
		before := key(inputs)
		inputs[i], inputs[i+1] = inputs[i]+inputs[i+1][:1], inputs[i+1][1:]
		if key(inputs) == before {
			t.Fatal("the key stayed the same")
		}
	})
}

func TestBuildSeesEditedHeader(t *testing.T) {
	cache, dir := useCache(t), t.TempDir()
	header := filepath.Join(dir, "mine.h")
	const body = "\n__global__ void k(int* p) { *p = VALUE; }"
	for source, options := range map[string][]string{`#include "mine.h"` + body: {"-I" + dir}, `#include "` + header + `"` + body: nil} {
		must(t, os.WriteFile(header, []byte("#define VALUE 1"), 0o600))
		before := cubinOf(t, source, options...)
		must(t, os.WriteFile(header, []byte("#define VALUE 2"), 0o600))
		if bytes.Equal(before, cubinOf(t, source, options...)) {
			t.Errorf("stale code for %q", source)
		}
	}
	cubinOf(t, body, "-DVALUE=3")
	if files, err := os.ReadDir(cache); len(files) != 1 {
		t.Errorf("the cache holds %v, want only the last build: %v", files, err)
	}
}

func TestCheckImage(t *testing.T) {
	useCache(t)
	for _, text := range []string{"", kernels} {
		wantError(t, checkImage([]byte(text)), nil, "use Compile")
	}
	host, err := os.ReadFile("/proc/self/exe")
	must(t, err)
	wantError(t, checkImage(host), nil, "not a cubin")
	for _, image := range [][]byte{cubinOf(t, kernels), nvccImage(t, "fatbin", "sm_90")} {
		must(t, checkImage(image))
		for n := range image {
			if checkImage(image[:n]) == nil {
				t.Fatalf("%d of %d bytes passed", n, len(image))
			}
		}
	}
}

func FuzzCheckImage(f *testing.F) {
	f.Add([]byte(fatbinMagic + "\x01\x00\x10\x00\x01\x00\x00\x00\x00\x00\x00\x00x"))
	f.Add(append([]byte("\x7fELF"), make([]byte, 60)...))
	f.Add([]byte(".version 8.0\n.target sm_75"))
	f.Fuzz(func(t *testing.T, image []byte) {
		if checkImage(image) == nil && checkImage(append(bytes.Clone(image), 0)) != nil {
			t.Error("padding made a whole image bad")
		}
	})
}
