package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestGeneratedFilesAreCurrent(t *testing.T) {
	for _, f := range files() {
		stored, err := os.ReadFile(filepath.Join(root, f.path))
		if err != nil {
			t.Error(err)
		} else if string(stored) != f.text() {
			t.Errorf("%s is out of date, or was edited by hand: run go generate ./internal/tool/wrapgen", f.path)
		}
	}
}
