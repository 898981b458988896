package main

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// Started under the name warprail, the test binary is the command. So it is as a PE of doctor or of
// bench versus, which start it under its own name.
func TestMain(m *testing.M) {
	if os.Args[0] == "warprail" || len(os.Args) > 1 && (os.Args[1] == "doctor" || os.Args[1] == "bench") {
		main()
		return
	}
	m.Run()
}

// warprail prepares the real command as a process, which is killed if it outlasts the test.
func warprail(t *testing.T, args ...string) *exec.Cmd {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, self, args...)
	cmd.Args[0] = "warprail"
	cmd.Env = append(os.Environ(), "GORACE=atexit_sleep_ms=0")
	return cmd
}

func TestRunArguments(t *testing.T) {
	for _, c := range []struct {
		args   []string
		status int
		output string
	}{
		{[]string{"-n", "2", "--", "echo", "hi"}, 0, "hi\nhi\n"},
		{[]string{"-n1", "printf", "%s,", "-n", "--help"}, 0, "-n,--help,"},
		{[]string{"-n1", "--transport", " Fabric:TCP", "printenv", "WARPRAIL_TRANSPORT"}, 0, "fabric:tcp\n"},
		{[]string{"-n3", "sh", "-c", "exit $((WARPRAIL_RANK == 1 ? 42 : 0))"}, 42, "warprail: rank 1 exited with status 42\n"},
		{[]string{"true"}, 1, "say how many processes"},
		{[]string{"-n", "0", "true"}, 1, "0 PEs, where a job has 1 to 4096"},
		{[]string{"-n", "4097", "true"}, 1, "1 to 4096"},
		{[]string{"-n", "two", "true"}, 1, `invalid argument "two"`},
		{[]string{"-n", "2"}, 1, "no program"},
		{[]string{"-n", "2", "no-such-program"}, 127, `cannot run "no-such-program"`},
		{[]string{"-n", "2", "--transport", "pigeon", "true"}, 1, `unknown transport "pigeon"`},
		{[]string{"-n", "2", "--grace", "-1s", "true"}, 1, "negative"},
	} {
		cmd := warprail(t, append([]string{"run"}, c.args...)...)
		out, err := cmd.CombinedOutput()
		if cmd.ProcessState.ExitCode() != c.status || !strings.Contains(string(out), c.output) {
			t.Errorf("%q: got %q, %v; want %q and status %d", c.args, out, err, c.output, c.status)
		}
	}
}

// startScript runs a script as two ranks. Each call of lines takes one line from each.
func startScript(t *testing.T, grace, script string) (cmd *exec.Cmd, lines func() string) {
	cmd = warprail(t, "run", "-n", "2", "--grace", grace, "sh", "-c", script)
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	in := bufio.NewReader(stdout)
	return cmd, func() string {
		first, _ := in.ReadString('\n')
		second, _ := in.ReadString('\n')
		return first + second
	}
}

func sendSignal(t *testing.T, cmd *exec.Cmd, sig syscall.Signal) {
	if err := cmd.Process.Signal(sig); err != nil {
		t.Fatal(err)
	}
}

// awaitState waits until each process is in one of the states, where X stands for gone.
func awaitState(t *testing.T, pids []string, states string) {
	t.Helper()
	deadline := time.Now().Add(20 * time.Second)
	for _, pid := range pids {
		for state := "?"; !strings.Contains(states, state); time.Sleep(time.Millisecond) {
			state = "X"
			if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err == nil {
				state = strings.Fields(string(stat))[2]
			}
			if time.Now().After(deadline) {
				t.Fatalf("process %s is in state %s, and not in %s", pid, state, states)
			}
		}
	}
}

func TestRunPassesSignalsOn(t *testing.T) {
	cmd, lines := startScript(t, "1m", `trap 'echo usr1' USR1; trap 'echo term; exit 0' TERM; echo ready
		while :; do sleep 0.05; done`)
	lines()
	for _, step := range []struct {
		sig  syscall.Signal
		want string
	}{{syscall.SIGUSR1, "usr1\nusr1\n"}, {syscall.SIGTERM, "term\nterm\n"}} {
		sendSignal(t, cmd, step.sig)
		if got := lines(); got != step.want {
			t.Errorf("after %v: %q", step.sig, got)
		}
	}
	if err := cmd.Wait(); err != nil {
		t.Error(err)
	}
}

func TestRunSuspendsResumesAndIsInterrupted(t *testing.T) {
	cmd, lines := startScript(t, "1m", `echo $$; exec sleep 600`)
	pids := strings.Fields(lines())
	sendSignal(t, cmd, syscall.SIGTSTP)
	if _, err := syscall.Wait4(cmd.Process.Pid, nil, syscall.WUNTRACED, nil); err != nil {
		t.Fatal(err)
	}
	awaitState(t, pids, "T")
	sendSignal(t, cmd, syscall.SIGCONT)
	awaitState(t, pids, "S")
	sendSignal(t, cmd, syscall.SIGINT)
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 130 {
		t.Error(err)
	}
}

func TestRunKillsRanksThatIgnoreAStop(t *testing.T) {
	cmd, lines := startScript(t, "0", `trap '' TERM; echo $$; sleep 600`)
	pids := strings.Fields(lines())
	sendSignal(t, cmd, syscall.SIGTERM)
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 137 {
		t.Error(err)
	}
	awaitState(t, pids, "X")
}

func TestKilledLauncherLeavesNoProcess(t *testing.T) {
	cmd, lines := startScript(t, "1m", `trap '' TERM HUP; sleep 600 & child=$!; setsid sleep 600 & echo $PPID $$ $child $!; wait`)
	pids := strings.Fields(lines())
	if len(pids) != 8 {
		t.Errorf("got the process ids %v", pids)
	}
	sendSignal(t, cmd, syscall.SIGKILL)
	_ = cmd.Wait()
	awaitState(t, pids, "XZ")
}
