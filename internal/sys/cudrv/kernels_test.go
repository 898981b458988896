package cudrv

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/cudatest"
)

func TestKernelsAssemble(t *testing.T) {
	nvcc, err := filepath.EvalSymlinks(cudatest.NVCC(t))
	must(t, err)
	files, err := filepath.Glob("kernels/*.ptx")
	must(t, err)
	for _, file := range files {
		ptx, err := os.ReadFile(file)
		must(t, err)
		for arch, text := range map[string][]byte{"sm_75": ptx, "sm_90": forSM90(ptx)} {
			source := filepath.Join(t.TempDir(), "kernels.ptx")
			must(t, os.WriteFile(source, text, 0o600))
			args := []string{"--warning-as-error", "-arch", arch, "-o", filepath.Join(t.TempDir(), "cubin"), source}
			if filepath.Base(file) == WorkKernels+".ptx" { // the private context has no room for a stack
				args = append(args, "--warn-on-local-memory-usage")
			}
			if out, err := exec.CommandContext(t.Context(), filepath.Join(filepath.Dir(nvcc), "ptxas"), args...).CombinedOutput(); err != nil {
				t.Errorf("%s for %s: %v\n%s", file, arch, err, out)
			}
		}
	}
}

func TestPTXIsBuiltFromItsSources(t *testing.T) {
	files, err := filepath.Glob("kernels/*.cu")
	must(t, err)
	if len(files) == 0 {
		t.Fatal("there are no kernels")
	}
	for _, file := range files {
		ptx, err := builtinPTX.ReadFile(strings.TrimSuffix(file, ".cu") + ".ptx")
		must(t, err)
		hash := sha256.New()
		for name := range bytes.FieldsSeq(regexp.MustCompile(`// Sources: (.*)`).FindSubmatch(ptx)[1]) {
			source, err := os.ReadFile(filepath.Join("kernels", string(name)))
			must(t, err)
			hash.Write(source)
		}
		if !bytes.Contains(ptx, fmt.Appendf(nil, "// Their hash: %x\n", hash.Sum(nil))) {
			t.Errorf("the PTX of %s is stale; run go generate", file)
		}
	}
}
