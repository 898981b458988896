package gpu

import (
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"slices"

	"golang.org/x/sync/singleflight"

	"github.com/warprail/warprail/internal/sys/nvrtc"
)

// build is one compilation for a named architecture. It needs no GPU.
type build struct {
	lib       *nvrtc.Library
	program   nvrtc.Program
	key       digest // covers every input, if cacheable
	cacheable bool
}

var (
	absoluteInclude = regexp.MustCompile(`#\s*include\s*["<]/`)
	building        singleflight.Group
)

// compilerFor returns an NVRTC for that architecture, or any if it is empty, and for the driver if there is one.
func compilerFor(arch string) (*nvrtc.Library, error) {
	driver, _ := DriverVersion() // zero without a driver
	return nvrtc.Load(nvrtc.Target{Arch: arch, Driver: driver.Major})
}

// archOf names the architecture of a compute capability.
func archOf(capability Version) string {
	return fmt.Sprintf("sm_%d%d", capability.Major, capability.Minor)
}

func newBuild(source, arch string, options []string) (*build, error) {
	needed := arch
	if nvrtc.SetsArch(options) {
		needed = ""
	}
	lib, err := compilerFor(needed)
	if err != nil {
		return nil, err
	}
	headers, err := nvrtc.Headers()
	if err != nil {
		return nil, err
	}
	b := &build{
		lib:     lib,
		program: nvrtc.Program{Name: "kernel.cu", Source: source, Arch: arch, Options: slices.Clone(options)},
		// The user's own header files can change unseen.
		cacheable: !nvrtc.HasOption(options, "-I", "--include-path", "-include", "--pre-include") &&
			!absoluteInclude.MatchString(source),
	}
	for _, dir := range lib.IncludeDirs() {
		b.program.Options = append(b.program.Options, "--include-path="+dir)
	}
	// NVRTC does not tell its patch level, so the file's size stands in for it.
	compiler := fmt.Sprintf("NVRTC %d.%d", lib.Major, lib.Minor)
	if info, err := os.Stat(lib.Path); err == nil {
		compiler += fmt.Sprintf(" of %d bytes", info.Size())
	}
	b.key = buildKey(compiler, b.program, headers)
	return b, nil
}

func buildKey(compiler string, p nvrtc.Program, headers []nvrtc.Header) digest {
	return sha256.Sum256(fmt.Appendf(nil, "%q %q %q", compiler, p, headers))
}

// cubin returns the compiled code, which the caller must not change. Callers that arrive together
// share one compilation.
func (b *build) cubin() ([]byte, error) {
	cubin, err, _ := building.Do(string(b.key[:]), func() (any, error) {
		compile := func() ([]byte, error) {
			cubin, _, err := b.lib.Compile(b.program)
			return cubin, err
		}
		if !b.cacheable {
			return compile()
		}
		return cached(b.key, compile)
	})
	if err != nil {
		return nil, err
	}
	return cubin.([]byte), nil
}
