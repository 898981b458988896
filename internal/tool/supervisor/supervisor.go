package supervisor

import (
	"bytes"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/bootstrap/launcher"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

const (
	supervisorName = "warprail-supervisor" // its only argument
	controlFD      = 3

	killDelay   = 2 * time.Second        // from SIGTERM to SIGKILL
	helperGrace = 250 * time.Millisecond // for a rank's helpers, such as a tee, to finish after it
	killLimit   = 30 * time.Second       // for killed processes to go
)

// During init the main goroutine keeps the main thread, to whose life Pdeathsig is tied.
func init() {
	if len(os.Args) != 1 || os.Args[0] != supervisorName {
		return
	}
	if err := supervise(); err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", supervisorName, err)
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

// supervisor starts, signals and reaps on one goroutine, so an id that it signals is always that of
// a child not yet reaped, and never one that has passed to another process.
type supervisor struct {
	plan
	ranks        map[int]int // of the running ranks, by process id
	failure      ExitError   // the first
	allRunning   io.Closer   // tells the ranks that all are running; closed when the first ends
	output       *output
	signals      chan syscall.Signal
	launcherGone chan struct{}  // closed when the launcher is gone
	exits        chan os.Signal // SIGCHLD

	stopAsked bool // by a signal to the launcher
	phase     phase
	deadline  <-chan time.Time // the end of the phase; nil while running
}

// phase is how far the supervisor has gone in ending the job. supervisor.enter makes every transition.
//
//	running ──a failure, or a signal to stop──► grace ──Grace──► terminating ──killDelay──► killing
type phase byte

const (
	running     phase = iota
	grace             // the ranks may end by themselves
	terminating       // they have been sent SIGTERM
	killing           // they have been sent SIGKILL
)

// enter moves on to a phase, unless the job has reached it already.
func (s *supervisor) enter(next phase) {
	if next <= s.phase {
		return
	}
	s.phase = next
	switch next {
	case grace:
		s.deadline = time.After(s.Grace)
	case terminating:
		s.signal(syscall.SIGTERM)
		s.deadline = time.After(killDelay)
	case killing:
		s.signal(syscall.SIGKILL)
	}
}

func supervise() error {
	syscall.CloseOnExec(controlFD)
	control := os.NewFile(controlFD, "control")
	s := &supervisor{
		ranks: make(map[int]int), output: newOutput(),
		signals: make(chan syscall.Signal), launcherGone: make(chan struct{}), exits: make(chan os.Signal, 1),
	}
	// Only the launcher's signals count. Caught ones, unlike ignored ones, are reset for the ranks.
	catch(make(chan os.Signal, 1), syscall.SIGPIPE)
	signal.Notify(s.exits, syscall.SIGCHLD)
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("adopt the ranks' children: %w", err)
	}
	fromLauncher := gob.NewDecoder(control)
	if err := fromLauncher.Decode(&s.plan); err != nil {
		return fmt.Errorf("read the plan: %w", err)
	}
	go func() {
		for sig := syscall.Signal(0); fromLauncher.Decode(&sig) == nil; {
			s.signals <- sig
		}
		close(s.launcherGone)
	}()

	var err error
	s.allRunning, err = launcher.AdvertiseRunning(os.Getenv(config.EnvRendezvous))
	if err != nil {
		return fmt.Errorf("tell the ranks that all are running: %w", rlimit.Explain(err))
	}
	s.run()
	if s.killDescendants() {
		s.drain()
	} else {
		s.fail(ExitError{1, "some of the job's processes could not be killed"})
	}
	_ = gob.NewEncoder(control).Encode(s.failure) // fails only if the launcher is gone
	return nil
}

// run starts the ranks, and returns when they have ended or are to be killed.
func (s *supervisor) run() {
	for rank := range s.Size {
		if err := s.start(rank); err != nil {
			s.fail(*cannotRun(s.Args[0], err))
			return
		}
		s.reap()
	}
	for len(s.ranks) > 0 {
		select {
		case <-s.exits:
			s.reap()
		case sig := <-s.signals:
			s.signal(sig)
			if asksToStop(sig) {
				s.stopAsked = true
				s.enter(grace)
			}
		case <-s.deadline:
			s.enter(s.phase + 1)
			if s.phase == killing {
				s.fail(ExitError{128 + int(syscall.SIGKILL), "the job did not stop when asked to, and was killed"})
				return
			}
		case <-s.launcherGone:
			return
		}
	}
	for limit := time.After(helperGrace); s.reap(); {
		select {
		case <-s.exits:
		case <-limit:
			return
		}
	}
}

func asksToStop(sig syscall.Signal) bool {
	return sig == syscall.SIGINT || sig == syscall.SIGTERM || sig == syscall.SIGHUP || sig == syscall.SIGQUIT
}

// start starts a rank in a process group of its own, so that a signal reaches a program under a wrapper script.
func (s *supervisor) start(rank int) error {
	files := []uintptr{0, 1, 2}
	var opened []*os.File
	defer func() {
		for _, f := range opened {
			_ = f.Close()
		}
	}()
	for fd := range files {
		var f *os.File
		var err error
		switch {
		case fd == 0 && rank > 0:
			f, err = os.Open(os.DevNull)
		case fd > 0 && s.Size > 1:
			f, err = s.output.pipe(fd)
		default:
			continue
		}
		if err != nil {
			return err
		}
		files[fd], opened = f.Fd(), append(opened, f)
	}
	if err := os.Setenv(config.EnvRank, strconv.Itoa(rank)); err != nil {
		return err
	}
	pid, err := syscall.ForkExec(s.Path, s.Args, &syscall.ProcAttr{
		Env: os.Environ(), Files: files,
		Sys: &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL},
	})
	if err == nil {
		s.ranks[pid] = rank
	}
	return err
}

func (s *supervisor) signal(sig syscall.Signal) {
	for pid := range s.ranks {
		_ = syscall.Kill(-pid, sig)
	}
}

// reap collects the children that have ended, and says whether any remain.
func (s *supervisor) reap() (remaining bool) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			return !errors.Is(err, syscall.ECHILD)
		}
		rank, isRank := s.ranks[pid]
		delete(s.ranks, pid)
		if isRank {
			_ = s.allRunning.Close() // only the first does anything
		}
		switch {
		case !isRank:
		case status.Signaled():
			sig := status.Signal()
			reason := fmt.Sprintf("rank %d was ended by signal %d (%v)", rank, sig, sig)
			if advice := rlimit.FileSizeAdvice(); sig == syscall.SIGXFSZ && advice != "" {
				reason += "; " + advice
			}
			s.fail(ExitError{128 + int(sig), reason})
		case status.ExitStatus() != 0:
			s.fail(ExitError{status.ExitStatus(), fmt.Sprintf("rank %d exited with status %d", rank, status.ExitStatus())})
		}
	}
}

func (s *supervisor) fail(failure ExitError) {
	if s.failure.Status == 0 {
		s.failure = failure
	}
	s.enter(grace)
}

// killDescendants kills every descendant, and says whether all went. The children of a killed process pass to
// the supervisor, whatever their group or session, and are killed in the next pass.
func (s *supervisor) killDescendants() bool {
	for begin := time.Now(); s.reap(); time.Sleep(5 * time.Millisecond) {
		if time.Since(begin) > killLimit {
			return false
		}
		for _, pid := range children() {
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
	}
	return true
}

func children() (pids []int) {
	self := strconv.Itoa(os.Getpid())
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		// The form is "pid (name) state parent ...", and the name may hold anything.
		stat, _ := os.ReadFile(path)
		fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
		if pid, err := strconv.Atoi(filepath.Base(filepath.Dir(path))); err == nil && len(fields) > 1 && string(fields[1]) == self {
			pids = append(pids, pid)
		}
	}
	return pids
}

// drain waits for a slow reader to take the last output, unless the user asks to stop.
func (s *supervisor) drain() {
	written := make(chan error, 1)
	go func() { written <- s.output.wait() }()
	var limit <-chan time.Time
	if s.stopAsked {
		limit = time.After(killDelay)
	}
	for {
		select {
		case err := <-written:
			if err != nil {
				s.fail(ExitError{1, "the job's output was lost: " + rlimit.Explain(err).Error()})
			}
			return
		case sig := <-s.signals:
			if asksToStop(sig) && limit == nil {
				limit = time.After(killDelay)
			}
		case <-limit:
			s.fail(ExitError{1, "the job was stopped before its output was read"})
			return
		case <-s.launcherGone:
			return
		}
	}
}
