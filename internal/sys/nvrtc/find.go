package nvrtc

import (
	"cmp"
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

const advice = "install it with `pip install nvidia-cuda-nvrtc` (nvidia-cuda-nvrtc-cu12 for a CUDA 12 driver or a Volta GPU), " +
	"`conda install -c conda-forge cuda-nvrtc` or the CUDA toolkit, " +
	"and if it is still not found set WARPRAIL_NVRTC to libnvrtc.so or its install prefix"

// Target is what compiled code is to run on. A zero field stands for any.
type Target struct {
	Arch   string // the GPU's, such as sm_90
	Driver int    // the major version of CUDA that the driver supports
}

// check says why a library cannot compile for the target.
func (t Target) check(lib *Library) error {
	switch name := fmt.Sprintf("%s is version %d.%d", lib.Path, lib.Major, lib.Minor); {
	case lib.Major < 12:
		return fmt.Errorf("%s, and 12 or later is needed", name)
	case t.Driver != 0 && lib.Major > t.Driver:
		return fmt.Errorf("%s, whose output a driver for CUDA %d cannot run", name, t.Driver)
	case t.Arch != "" && !slices.Contains(lib.Archs, t.Arch):
		return fmt.Errorf("%s, which compiles for %s, and not for this GPU's %s", name, strings.Join(lib.Archs, " "), t.Arch)
	}
	return nil
}

// compilesHeaders reports whether the library is new enough for warprail's device headers.
func (l *Library) compilesHeaders() bool { return l.Major > 12 || l.Minor >= 4 }

// find returns the first NVRTC that suits the target. One that is too old for the device headers comes
// last, as it still compiles other kernels. WARPRAIL_NVRTC, if set, is the only place tried.
func find(target Target, getenv func(string) string, open func(string) (*Library, error)) (*Library, error) {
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
	var old *Library
	for _, path := range candidates {
		lib, err := open(path)
		if err == nil {
			err = target.check(lib)
		}
		if err == nil && lib.compilesHeaders() {
			return lib, nil
		}
		if err == nil {
			old = cmp.Or(old, lib)
			continue
		}
		// A soname that the loader does not know is the usual case, and not worth a line.
		if !slices.Contains(sonames, path) || !strings.HasPrefix(err.Error(), path+": cannot open") {
			fmt.Fprintf(&reasons, " (%v)", err)
		}
	}
	if old != nil {
		return old, nil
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
