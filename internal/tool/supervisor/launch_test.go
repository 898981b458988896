package supervisor

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/iotest"
	"time"

	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/bootstrap"
	"github.com/warprail/warprail/internal/config"
)

// Started with the one argument "pe", the test binary joins its job twice and prints what it gathers.
func TestMain(m *testing.M) {
	if len(os.Args) != 2 || os.Args[1] != "pe" {
		m.Run()
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	s, err := config.Load()
	check(err)
	for range 2 {
		g, err := bootstrap.Join(ctx, bootstrap.Options{Rank: s.Rank, Size: s.Size, Rendezvous: s.Rendezvous.Address, Token: s.Rendezvous.Token})
		check(err)
		parts, err := g.AllGather(ctx, []byte(os.Getenv("JOB")+strconv.Itoa(s.Rank)))
		check(errors.Join(err, g.Leave(nil)))
		fmt.Printf("%s\n", parts)
	}
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func shell(size int, script string) Job {
	return Job{Size: size, Command: []string{"sh", "-c", script}, Grace: 50 * time.Millisecond}
}

// run returns the job's standard output.
func run(t *testing.T, job Job) (string, error) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	var out bytes.Buffer
	job.Stdout, job.Env = &out, append(job.Env, "DIR="+t.TempDir())
	if job.Stderr == nil {
		job.Stderr = t.Output()
	}
	err := Run(ctx, job)
	return out.String(), err
}

func sortedLines(text string) []string {
	return slices.Sorted(slices.Values(strings.Split(strings.TrimSuffix(text, "\n"), "\n")))
}

func wantExit(t *testing.T, err error, status int, text string) {
	t.Helper()
	if failure, ok := errors.AsType[*ExitError](err); !ok || failure.Status != status || !strings.Contains(failure.Reason, text) {
		t.Errorf("got %#v; want status %d and %q", err, status, text)
	}
}

func wantGone(t *testing.T, output string, count int) {
	t.Helper()
	pids := strings.Fields(output)
	if len(pids) != count {
		t.Errorf("got %q; want %d process ids", output, count)
	}
	for _, pid := range pids {
		if _, err := os.Stat("/proc/" + pid); err == nil {
			t.Errorf("process %s is still there", pid)
		}
	}
}

func TestConcurrentJobsEachMeetTheirOwn(t *testing.T) {
	var jobs sync.WaitGroup
	for _, name := range []string{"a", "b", "c", "d"} {
		jobs.Go(func() {
			out, err := run(t, Job{Size: 3, Command: []string{"/proc/self/exe", "pe"}, Env: []string{"JOB=" + name}})
			if want := strings.Repeat(fmt.Sprintf("[%[1]s0 %[1]s1 %[1]s2]\n", name), 6); err != nil || out != want {
				t.Errorf("job %s printed %q, %v", name, out, err)
			}
		})
	}
	jobs.Wait()
}

func TestEnvironmentReplacesAnOuterJobs(t *testing.T) {
	for _, name := range config.JobVariables {
		t.Setenv(name, "outer")
	}
	seen := map[string]int{}
	for range 2 {
		out, err := run(t, Job{Size: 2, Command: []string{"env"}})
		if err != nil || strings.Contains(out, "=outer") {
			t.Fatalf("an outer value survived, or %v", err)
		}
		for _, line := range sortedLines(out) {
			if strings.HasPrefix(line, config.EnvToken) {
				seen[line]++
			}
		}
	}
	if len(seen) != 2 {
		t.Errorf("two jobs had the tokens %v", seen)
	}
}

func TestArgumentsArriveUnchanged(t *testing.T) {
	out, err := run(t, Job{Size: 1, Command: []string{"printf", "[%s]", "a b", "", "$HOME;*", "\xff"}})
	if err != nil || out != "[a b][][$HOME;*][\xff]" {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestInputGoesToRankZero(t *testing.T) {
	r, w, err := os.Pipe()
	check(err)
	defer func() { _ = r.Close() }()
	_, err = w.WriteString("hello\n")
	check(errors.Join(err, w.Close()))
	job := shell(3, `[ $WARPRAIL_RANK = 0 ] && sleep 0.1; echo "$WARPRAIL_RANK:$(cat)"`)
	job.Stdin = r
	if out, err := run(t, job); err != nil || !slices.Equal(sortedLines(out), []string{"0:hello", "1:", "2:"}) {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestLinesAreNotMixed(t *testing.T) {
	var stderr bytes.Buffer
	job := shell(3, `r=$WARPRAIL_RANK; printf $r; printf e$r >&2; sleep 0.1; head -c 99999 /dev/zero | tr '\0' $r; printf '\nend'`)
	job.Stderr = &stderr
	out, err := run(t, job)
	want := []string{strings.Repeat("0", 100000), strings.Repeat("1", 100000), strings.Repeat("2", 100000), "end", "end", "end"}
	if err != nil || !slices.Equal(sortedLines(out), want) || !slices.Equal(sortedLines(stderr.String()), []string{"e0", "e1", "e2"}) {
		t.Errorf("got %d lines and %q, %v", len(sortedLines(out)), &stderr, err)
	}
}

func TestOneSourcePassesUnchanged(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		pieces := []string{"\n", "a", "\r\n", "\x00\xff", strings.Repeat("x", maxLine/2+1)}
		text := strings.Join(rapid.SliceOfN(rapid.SampledFrom(pieces), 0, 6).Draw(t, "pieces"), "")
		var out strings.Builder
		s := &sink{w: &out}
		if err := s.copyLines(iotest.DataErrReader(strings.NewReader(text))); err != nil || out.String() != text {
			t.Fatalf("%d bytes became %d, %v", len(text), out.Len(), err)
		}
	})
}

func TestFirstFailureGivesTheStatus(t *testing.T) {
	// Rank 0 outlives rank 1, and uses its grace to say so and to fail in its own way.
	job := shell(2, `
		[ $WARPRAIL_RANK = 1 ] && echo $$ >$DIR/pid && exit 7
		until [ -s $DIR/pid ] && [ ! -e /proc/$(cat $DIR/pid) ]; do sleep 0.01; done
		echo noticed; exit 3`)
	job.Grace = time.Minute
	out, err := run(t, job)
	wantExit(t, err, 7, "rank 1 exited with status 7")
	if out != "noticed\n" {
		t.Errorf("got %q", out)
	}
	_, err = run(t, shell(3, `[ $WARPRAIL_RANK = 2 ] && kill -KILL $$; sleep 600`))
	wantExit(t, err, 137, "rank 2 was ended by signal 9")
}

func TestStubbornRanksAndTheirChildrenAreKilled(t *testing.T) {
	out, err := run(t, shell(2, `
		if [ $WARPRAIL_RANK = 1 ]; then until [ -e $DIR/ready ]; do sleep 0.01; done; exit 5; fi
		trap '' TERM
		sleep 600 & echo $$ $!
		setsid sleep 600 & echo $!
		touch $DIR/ready; wait`))
	wantExit(t, err, 5, "rank 1")
	wantGone(t, out, 3)
}

func TestSuccessLeavesNoDaemon(t *testing.T) {
	out, err := run(t, shell(2, `setsid sh -c 'sleep 600 & echo $$ $!; touch $DIR/$WARPRAIL_RANK; wait' &
		until [ -e $DIR/$WARPRAIL_RANK ]; do sleep 0.01; done`))
	if err != nil {
		t.Error(err)
	}
	wantGone(t, out, 4)
}

func TestCancelEndsTheJob(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	time.AfterFunc(50*time.Millisecond, cancel)
	err := Run(ctx, shell(2, "sleep 600"))
	wantExit(t, err, 128+int(syscall.SIGTERM), "signal 15")
	if !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
}

func TestOutputThatCannotBeWritten(t *testing.T) {
	r, closed, err := os.Pipe()
	check(errors.Join(err, r.Close()))
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	check(err)
	defer func() { _, _ = closed.Close(), full.Close() }()
	wantExit(t, Run(t.Context(), Job{Size: 2, Command: []string{"yes"}, Stdout: closed}), 141, "broken pipe")
	wantExit(t, Run(t.Context(), Job{Size: 2, Command: []string{"echo"}, Stdout: full}), 1, "no space left")
}

func TestProgramThatCannotRun(t *testing.T) {
	dir := t.TempDir()
	check(os.WriteFile(filepath.Join(dir, "plain"), nil, 0o644))
	check(os.WriteFile(filepath.Join(dir, "junk"), []byte("junk"), 0o755))
	for program, status := range map[string]int{"no-such-program": 127, dir + "/absent": 127, dir + "/plain": 126, dir + "/junk": 126, dir: 126} {
		wantExit(t, Run(t.Context(), Job{Size: 2, Command: []string{program}, Stderr: io.Discard}), status, program)
	}
}
