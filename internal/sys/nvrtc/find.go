package nvrtc

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/errs"
)

// sonames are the supported major versions, best first.
var sonames = []string{"libnvrtc.so.13", "libnvrtc.so.12"}

// folders are where an install keeps NVRTC, relative to its prefix.
var folders = []string{
	".", "lib64", "lib", "targets/*/lib", // a toolkit or conda
	"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib", // pip, under site-packages
	"lib*/python3*/*-packages/nvidia/cu13/lib", "lib*/python3*/*-packages/nvidia/cuda_nvrtc/lib",
}

const advice = "install it with `pip install nvidia-cuda-nvrtc` (nvidia-cuda-nvrtc-cu12 for a CUDA 12 driver), " +
	"`conda install -c conda-forge cuda-nvrtc` or the CUDA toolkit, " +
	"and if it is still not found set WARPRAIL_NVRTC to libnvrtc.so or its install prefix"

// find returns the first NVRTC that opens. WARPRAIL_NVRTC, if set, is the only place tried.
func find(getenv func(string) string, open func(string) (*Library, error)) (*Library, error) {
	var candidates []string
	where := "the loader's path, a CUDA toolkit, conda or pip"
	if chosen := strings.TrimSpace(getenv("WARPRAIL_NVRTC")); chosen != "" {
		where = fmt.Sprintf("WARPRAIL_NVRTC=%s", chosen)
		info, err := os.Stat(chosen)
		switch {
		case err != nil:
			candidates = []string{chosen} // the loader may know the name, or will say what is wrong
		case info.IsDir():
			candidates = under(chosen)
		default:
			candidates = []string{absolute(chosen)}
		}
	} else {
		candidates = slices.Clone(sonames)
		for _, prefix := range prefixes(getenv) {
			candidates = append(candidates, under(prefix)...)
		}
	}

	var reasons strings.Builder
	for _, path := range candidates {
		lib, err := open(path)
		if err == nil && lib.Major >= 12 {
			return lib, nil
		}
		if err == nil {
			err = fmt.Errorf("%s is version %d.%d, and 12 or later is needed", path, lib.Major, lib.Minor)
		}
		// A soname that the loader does not know is the usual case, and not worth a line.
		if !slices.Contains(sonames, path) || !strings.HasPrefix(err.Error(), path+": cannot open") {
			fmt.Fprintf(&reasons, " (%v)", err)
		}
	}
	return nil, fmt.Errorf("load NVRTC: %w: no usable libnvrtc.so in %s%s; %s", errs.ErrNotSupported, where, &reasons, advice)
}

// prefixes lists the installs to search: toolkits, conda, then Python's.
func prefixes(getenv func(string) string) []string {
	list := []string{getenv("CUDA_HOME"), getenv("CUDA_PATH"), "/usr/local/cuda"}
	versioned := glob("/usr/local", "cuda-*")
	slices.Reverse(versioned)
	list = append(list, versioned...)
	list = append(list, "/opt/cuda", getenv("CONDA_PREFIX"), getenv("VIRTUAL_ENV"))
	list = append(list, filepath.SplitList(getenv("PYTHONPATH"))...)
	for _, bin := range filepath.SplitList(getenv("PATH")) {
		if len(glob(bin, "python3"))+len(glob(bin, "nvcc")) > 0 {
			list = append(list, filepath.Dir(filepath.Clean(bin)))
		}
	}
	if home := getenv("HOME"); home != "" {
		list = append(list, filepath.Join(home, ".local"))
	}
	list = append(list, "/usr/local", "/usr")

	// Code is never loaded from wherever the program happens to run.
	var unique []string
	for _, prefix := range list {
		prefix = strings.TrimSpace(prefix)
		if filepath.IsAbs(prefix) && !slices.Contains(unique, prefix) {
			unique = append(unique, prefix)
		}
	}
	return unique
}

// under lists the copies of NVRTC in an install.
func under(prefix string) (files []string) {
	for _, soname := range sonames {
		for _, folder := range folders {
			files = append(files, glob(absolute(prefix), filepath.Join(folder, soname))...)
		}
	}
	return files
}

// glob matches pattern below root, whose own name is taken literally.
func glob(root, pattern string) []string {
	matches, _ := fs.Glob(os.DirFS(root), pattern) // fails only on a malformed pattern
	for i, match := range matches {
		matches[i] = filepath.Join(root, match)
	}
	return matches
}

// absolute keeps dlopen from taking a file in the working folder for a name to search.
func absolute(path string) string {
	if abs, err := filepath.Abs(path); err == nil {
		return abs
	}
	return path
}

// IncludeDirs returns the folders of CUDA's own headers (cuda_fp16.h, cuda/std) that were installed
// with the library. There may be none.
func (l *Library) IncludeDirs() (dirs []string) {
	file, err := filepath.EvalSymlinks(l.Path)
	if err != nil {
		return nil
	}
	prefix := filepath.Dir(filepath.Dir(file))
	for _, marker := range []string{"include/cuda_fp16.h", "include/cccl/cuda"} {
		for _, match := range glob(prefix, marker) {
			dirs = append(dirs, filepath.Dir(match))
		}
	}
	return dirs
}
