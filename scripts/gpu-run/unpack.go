package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// unpack extracts the bundle's archive, unless that has been done since the archive was built.
func unpack(bundle string) error {
	sum, err := os.ReadFile(filepath.Join(bundle, "programs.sum"))
	if err != nil {
		return errors.New("run the copy in the bundle that make gpu-bundle builds")
	}
	marker := filepath.Join(bundle, "bin", "unpacked.sum")
	if unpacked, err := os.ReadFile(marker); err == nil && bytes.Equal(unpacked, sum) {
		return nil
	}
	for _, folder := range []string{"bin", "prefix", "examples", "tests"} {
		if err := os.RemoveAll(filepath.Join(bundle, folder)); err != nil {
			return err
		}
	}
	tar := exec.Command("tar", "-I", "xz -T0", "-xf", filepath.Join(bundle, "programs.tar.xz"), "-C", bundle, "--no-same-owner")
	if out, err := tar.CombinedOutput(); err != nil {
		return fmt.Errorf("unpack: %w: %s", err, out)
	}
	return os.WriteFile(marker, sum, 0o666)
}
