package gpu

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// cached returns the cubin stored under key, or else compiles and stores it. A folder that the user
// named must be writable. The default one need not be, as in a container without a home.
func cached(key digest, compile func() ([]byte, error)) ([]byte, error) {
	dir := strings.TrimSpace(os.Getenv("WARPRAIL_CACHE_DIR"))
	named := dir != ""
	if !named {
		base, err := os.UserCacheDir()
		if err != nil {
			return compile()
		}
		dir = filepath.Join(base, "warprail", "kernels")
	}
	path := filepath.Join(dir, fmt.Sprintf("%x.kernel", key))
	if entry, err := os.ReadFile(path); err == nil {
		if cubin, ok := unseal(key, entry); ok {
			return cubin, nil
		}
	}
	cubin, err := compile()
	if err != nil {
		return nil, err
	}
	if err := replaceFile(path, seal(key, cubin)); err != nil && named {
		return nil, fmt.Errorf("cache the kernel in WARPRAIL_CACHE_DIR: %w", err)
	}
	return cubin, nil
}

// seal puts a checksum before the cubin. It covers the key too, so a renamed entry does not pass.
func seal(key digest, cubin []byte) []byte {
	sum := sha256.Sum256(slices.Concat(key[:], cubin))
	return append(sum[:], cubin...)
}

func unseal(key digest, entry []byte) (cubin []byte, ok bool) {
	if len(entry) < sha256.Size {
		return nil, false
	}
	cubin = entry[sha256.Size:]
	return cubin, bytes.Equal(seal(key, cubin), entry)
}

// replaceFile writes by renaming, so that other processes see the whole file or none of it.
func replaceFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	f, err := os.CreateTemp(filepath.Dir(path), "partial-*")
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	err = errors.Join(err, f.Close())
	if err == nil {
		err = os.Rename(f.Name(), path)
	}
	if err != nil {
		return errors.Join(err, os.Remove(f.Name()))
	}
	return nil
}
