package openshmem

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/testenv"
)

func TestGlobalsOfEverySegmentAreSymmetric(t *testing.T) {
	layouts := [][]string{
		{"-pie", "-Wl,-z,now"},
		{"-pie", "-Wl,-z,max-page-size=0x200000"},
		{"-no-pie", "-Wl,--section-start=.apart=0x40000000"},
	}
	if runtime.GOARCH == "amd64" {
		layouts = append(layouts, []string{"-mcmodel=medium", "-pie"}, []string{"-mcmodel=medium", "-no-pie"},
			[]string{"-mcmodel=large", "-pie"}, []string{"-mcmodel=large", "-no-pie"})
	}
	for _, linker := range []string{"bfd", "gold", "lld", "mold"} {
		t.Run(linker, func(t *testing.T) {
			needFlags(t, "linkers", "-fuse-ld="+linker)
			for _, flags := range layouts {
				if linker == "gold" && strings.Contains(flags[1], "section-start") {
					continue // it crashes on that
				}
				t.Run(strings.Join(flags, " "), func(t *testing.T) {
					program := ctest.Compile(t, "gcc", append(flags, "-fuse-ld="+linker, "testdata/segments.c")...)
					passes(t, 2, nil, program)
					if linker == "bfd" {
						passes(t, 2, []string{over(t, "fabric:tcp")}, program)
					}
				})
			}
		})
	}
}

func TestStoreFaultThatArrivesLateIsHarmless(t *testing.T) {
	r := ctest.Exec(t, nil, ctest.Compile(t, "gcc", "testdata/late_fault.c"))
	if r.Status == 77 {
		testenv.Need(t, "ptrace", fmt.Errorf("%w: a process may not trace its child", errs.ErrNotSupported))
	}
	if r.Status != 0 || r.Stdout != "passed\n" {
		t.Errorf("%+v", r)
	}
}
