// Package cxx builds the C++ libraries that tests load in place of a driver or a GPU.
package cxx

import (
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/warprail/warprail/internal/errs"
)

// BuildLibrary compiles source into a shared library at path. The flags follow the source, so they
// may name libraries to link. A warning is an error. Without g++ the error is ErrNotSupported.
func BuildLibrary(ctx context.Context, path, source string, flags ...string) error {
	compiler, err := exec.LookPath("g++")
	if err != nil {
		return fmt.Errorf("%w: %w", errs.ErrNotSupported, err)
	}
	args := []string{"-std=c++17", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o", path, "-x", "c++", "-"}
	cmd := exec.CommandContext(ctx, compiler, append(args, flags...)...)
	cmd.Stdin = strings.NewReader(source)
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("build %s with %s: %w\n%s", path, compiler, err, out)
	}
	return nil
}
