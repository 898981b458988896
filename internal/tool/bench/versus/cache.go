package versus

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// buildCached is build for a program that is kept for later runs. headers is the include folder of the
// program's library, and target names whatever else the compiler adapts to, such as the GPU.
func (w *workspace) buildCached(ctx context.Context, name, source string, c compiler, headers, target string) (string, error) {
	folder, named := cacheFolder()
	if folder == "" {
		return w.build(ctx, name, source, c)
	}
	key, err := buildKey(ctx, c, headers, target)
	if err != nil {
		return "", err
	}
	kept := filepath.Join(folder, fmt.Sprintf("%s-%x", name, key))
	if _, err := exec.LookPath(kept); err == nil {
		return kept, nil
	}
	program, err := w.build(ctx, name, source, c)
	if err != nil {
		return "", err
	}
	// As for kernels, only a cache that the user has named must work.
	if err := keep(program, kept); err != nil && named {
		return "", fmt.Errorf("cache the program in WARPRAIL_CACHE_DIR: %w", err)
	}
	return program, nil
}

// cacheFolder is empty if the user has no folder for caches.
func cacheFolder() (folder string, named bool) {
	if dir := strings.TrimSpace(os.Getenv("WARPRAIL_CACHE_DIR")); dir != "" {
		return filepath.Join(dir, "programs"), true
	}
	base, err := os.UserCacheDir()
	if err != nil {
		return "", false
	}
	return filepath.Join(base, "warprail", "programs"), false
}

// buildKey is a digest of all that a program is built from.
func buildKey(ctx context.Context, c compiler, headers, target string) ([]byte, error) {
	tool, err := find(c.name, c.remedy)
	if err != nil {
		return nil, err
	}
	version, err := exec.CommandContext(ctx, tool, "--version").Output()
	if err != nil {
		return nil, fmt.Errorf("%s --version: %w", c.name, err)
	}
	inputs := bytes.NewBufferString(fmt.Sprintf("%q %q %q\n", version, c.flags, target))
	for _, tree := range []fs.FS{sources, os.DirFS(headers)} {
		if err := listDigests(inputs, tree); err != nil {
			return nil, fmt.Errorf("read %s: %w", headers, err)
		}
	}
	key := sha256.Sum256(inputs.Bytes())
	return key[:16], nil
}

// listDigests writes the name and the digest of each file in a tree.
func listDigests(w io.Writer, tree fs.FS) error {
	return fs.WalkDir(tree, ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		text, err := fs.ReadFile(tree, path)
		if err != nil {
			return err
		}
		_, err = fmt.Fprintf(w, "%q %x\n", path, sha256.Sum256(text))
		return err
	})
}

// keep copies a program by way of a rename, so that another process sees all of it or none.
func keep(program, kept string) error {
	data, err := os.ReadFile(program)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(kept), 0o700); err != nil {
		return err
	}
	partial := fmt.Sprintf("%s.%d", kept, os.Getpid())
	if err := os.WriteFile(partial, data, 0o700); err != nil {
		return errors.Join(err, os.RemoveAll(partial))
	}
	return os.Rename(partial, kept)
}
