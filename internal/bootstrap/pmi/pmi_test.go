package pmi

import (
	"bufio"
	"context"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

var welcome = []string{"cmd=response_to_init pmi_subversion=2 rc=0 tag=0\n", "cmd=maxes rc=0 vallen_max=16\n", "cmd=my_kvsname kvsname=K\n"}

// scripted returns a socket whose other end answers with the replies in turn. It then hangs up on
// the next request, unless told to stay.
func scripted(t *testing.T, stay bool, replies ...string) int {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Close(pair[0]) })
	go func() {
		server := os.NewFile(uintptr(pair[1]), "launcher")
		defer func() { _ = server.Close() }()
		for requests := bufio.NewScanner(server); requests.Scan() && (stay || len(replies) > 0); {
			if len(replies) > 0 {
				_, _ = server.WriteString(replies[0])
				replies = replies[1:]
			}
		}
	}()
	return pair[0]
}

func gather(ctx context.Context, fd int, mine string) ([][]byte, error) {
	c, err := Connect(ctx, fd, 0, 1)
	if err != nil {
		return nil, err
	}
	return c.AllGather(ctx, []byte(mine))
}

func TestRepliesAreReadByKey(t *testing.T) {
	fd := scripted(t, false, append(welcome, "cmd=put_result rc=0\n", "cmd=barrier_out\n", "cmd=get_result msg=all is well value=aGk rc=0 \r\n")...)
	if all, err := gather(t.Context(), fd, "hi"); err != nil || len(all) != 1 || string(all[0]) != "hi" {
		t.Fatalf("got %q, %v", all, err)
	}
}

func TestFailuresAreNamed(t *testing.T) {
	for want, replies := range map[string][]string{
		"has closed the connection":   nil,
		"is not PMI-1":                {"hello\n"},
		`repeats "rc"`:                {"cmd=response_to_init rc=1 rc=0\n"},
		`answered with "abort"`:       {"cmd=abort\n"},
		"longer than":                 {strings.Repeat("x", maxLine+1)},
		"values hold 2 bytes":         {welcome[0], "cmd=maxes vallen_max=2\n", welcome[2]},
		`"-1" and message "no room"`:  append(welcome, "cmd=put_result rc=-1 msg=no room\n"),
		"rank 0: illegal base64 data": append(welcome, "cmd=put_result\n", "cmd=barrier_out\n", "cmd=get_result value=?\n"),
	} {
		if _, err := gather(t.Context(), scripted(t, false, replies...), "hi"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := gather(t.Context(), 1<<20, "hi"); err == nil || !strings.Contains(err.Error(), "not the launcher's socket") {
		t.Errorf("a closed descriptor gave %v", err)
	}
}

func TestASilentLauncherEndsWithTheContext(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := gather(ctx, scripted(t, true, welcome...), "hi"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range append(welcome, "cmd=get_result rc=1 msg=not found value=a=b", "cmd= =") {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, line string) {
		fields, err := parse(line)
		if _, ok := fields["cmd"]; ok != (err == nil) {
			t.Fatalf("got %q, %v", fields, err)
		}
		for key, value := range fields {
			if !strings.Contains(strings.Join(strings.Fields(line), " "), key+"="+value) {
				t.Errorf("%q=%q is not in the line", key, value)
			}
		}
	})
}
