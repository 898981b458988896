package faults

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
)

var (
	transports  = flag.String("transports", "", "run only these `transports`, such as verbs,fabric:verbs, in the guest of scripts/rxe-vm")
	runs        = flag.Int("runs", 16, "how many seeds TestSeeded runs, counting up from WARPRAIL_TEST_SEED")
	overlap     = flag.Int("overlap", 3*runtime.GOMAXPROCS(0), "how many jobs run at once")
	peerTimeout = flag.Duration("peer-timeout", 1500*time.Millisecond, "the jobs' PeerTimeout")
)

const (
	roleEnv     = "FAULTS_TEST_ROLE"
	isolatedEnv = "FAULTS_TEST_ISOLATED"
)

// noNamespaces is why this process cannot make hosts, or nil.
var noNamespaces error

func TestMain(m *testing.M) {
	if role := os.Getenv(roleEnv); role != "" {
		runPE(role)
		return
	}
	flag.Parse()
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		panic(err)
	}
	switch {
	case *transports != "": // RDMA devices stay in the first namespace
		noNamespaces = fmt.Errorf("%w with -transports", errs.ErrNotSupported)
	case os.Getenv(isolatedEnv) != "":
		noNamespaces = script(exec.Command("ip", "-batch", "-"), "link set lo up")
		// libfabric reads this twice as it loads, which would be most of what a run costs.
		_ = syscall.Mount(os.DevNull, "/proc/kallsyms", "", syscall.MS_BIND, "") // without it the tests are only slower
	default:
		noNamespaces = probeNamespaces()
		if noNamespaces == nil {
			os.Exit(rerunIsolated())
		}
	}
	// Tests mostly wait, so -overlap limits them in place of the count of cores.
	if err := flag.Set("test.parallel", fmt.Sprint(*overlap)); err != nil {
		panic(err)
	}
	m.Run()
}

func isolated(cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
		Pdeathsig:   syscall.SIGKILL,
	}
	return cmd
}

func probeNamespaces() error {
	err := errors.Join(
		script(isolated(exec.Command("ip", "-batch", "-")), "link add one type veth peer name two", "link add switch type bridge"),
		script(isolated(exec.Command("nft", "-f", "-")), partition),
		script(isolated(exec.Command("tc", "-batch", "-")), throttling("lo", "1mbit")),
	)
	if err != nil {
		return fmt.Errorf("%w: it takes iproute2, nftables and unprivileged user namespaces: %w", errs.ErrNotSupported, err)
	}
	return nil
}

func rerunIsolated() (status int) {
	runtime.LockOSThread() // the child dies with the thread that started it
	cmd := isolated(exec.Command("/proc/self/exe", os.Args[1:]...))
	cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), isolatedEnv+"=1"), os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		fmt.Println(err)
		return 1
	}
	return 0
}

// script runs a command with lines as its input.
func script(cmd *exec.Cmd, lines ...string) error {
	cmd.Stdin = strings.NewReader(strings.Join(lines, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", cmd.Args[0], err, out)
	}
	return nil
}
