package guest

import (
	"regexp"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/testkit/ctest"
)

func onTransports(t *testing.T, body func(t *testing.T, transport []string)) {
	for _, name := range []string{"ipc", "fabric:tcp"} {
		t.Run(name, func(t *testing.T) { body(t, []string{"WARPRAIL_TRANSPORT=" + name}) })
	}
}

func TestSignalHandlersKeepWorking(t *testing.T) {
	program := ctest.Compile(t, "gcc", "testdata/signals.c")
	onTransports(t, func(t *testing.T, transport []string) { ctest.Run(t, 2, transport, program).Succeeded(t) })
}

func TestProcess(t *testing.T) {
	program := ctest.Compile(t, "gcc", "testdata/cases.c")
	t.Run("paths and order", func(t *testing.T) {
		onTransports(t, func(t *testing.T, transport []string) {
			r := ctest.Run(t, 2, transport, program, "paths", "progress", "flood", "barriers", "two_teams", "in_step", "again")
			r.Succeeded(t)
			want := "in Go: one-sided 1, barriers 1\n"
			if strings.HasSuffix(transport[0], "ipc") {
				want = "in Go: one-sided 0, barriers 0\n"
			}
			if r.Stdout != want {
				t.Errorf("got %q, want %q", r.Stdout, want)
			}
		})
	})
	t.Run("barriers in a tree", func(t *testing.T) {
		ctest.Run(t, 18, nil, program, "barriers").Succeeded(t)
	})
	t.Run("untouched globals take no memory", func(t *testing.T) {
		large := ctest.Compile(t, "gcc", "-DUNTOUCHED=(1 << 29)", "testdata/cases.c")
		if r := ctest.Run(t, 1, nil, large, "forks"); r.Status != 0 {
			t.Errorf("%+v", r)
		}
	})
	t.Run("a failure to open", func(t *testing.T) {
		for _, setting := range []string{"SHMEM_SYMMETRIC_SIZE=lots", "WARPRAIL_TRANSPORT=fabric:lots"} {
			if r := ctest.Run(t, 3, []string{setting}, program, "paths"); r.Status != 1 || strings.Count(r.Stderr, "shmem_init") != 1 || !strings.Contains(r.Stderr, "lots") {
				t.Errorf("%s: %+v", setting, r)
			}
		}
	})

	for _, c := range []struct {
		name           string
		pes, status    int
		stdout, stderr string // patterns for the whole of each
	}{
		{"forks", 2, 0, "", `warprail: PE 0: shmem_long_p: called in a forked child.*\n`},
		{"exit_0", 3, 0, `(unflushed\n?){3}`, ""},
		{"exit_5", 3, 5, `(unflushed\n?)+`, `.*rank \d exited with status 5\n`},
		{"all_fail", 3, 1, "", `warprail: PE \d: shmem_long_p: there is no PE 99 in a job of 3\n.*exited with status 1\n`},
		{"disagree", 3, 1, "", `warprail: PE \d: shmem_\w+_all: .*PEs disagree: it called \w+, while PE \d called \w+\n.*exited with status 1\n`},
		{"crash", 2, 128 + 11, "", `(?s).*rank 1 was ended by signal 11.*`},
		{"no_finalize", 2, 0, `42\n?`, ""},
		{"busy_exit", 2, 0, "", ""},
		{"report", 2, 0, "", `(?s).*stall report.*wait for element 0 .*`},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := ctest.Run(t, c.pes, nil, program, c.name)
			whole := func(pattern, text string) bool { return regexp.MustCompile(`^(?:` + pattern + `)$`).MatchString(text) }
			if r.Status != c.status || !whole(c.stdout, r.Stdout) || !whole(c.stderr, r.Stderr) {
				t.Errorf("got %+v, want %+v", r, c)
			}
		})
	}
}
