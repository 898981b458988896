// Package supervisor starts the processes of a job on this host, and makes sure that all of them end.
//
// The ranks are children of a supervisor, which is the calling program started again; this
// package's init turns it into one. The supervisor adopts whatever the ranks leave behind, and
// outlives the caller long enough to end the job, even if the caller is killed outright.
package supervisor

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// DefaultGrace leaves the survivors of a failure time to notice it and say so.
const DefaultGrace = 3 * time.Second

// Job describes the processes to start.
type Job struct {
	Size    int
	Command []string // the program, which is looked up in PATH, and its arguments
	Env     []string // NAME=value pairs that add to or replace this process's

	// Grace is how long the ranks have to end by themselves after one fails, or after a signal
	// that asks the job to stop. Zero means DefaultGrace.
	Grace time.Duration

	// Stdin goes to rank 0. Stdout and Stderr get every rank's output in whole lines.
	// Nil means the null device.
	Stdin          *os.File
	Stdout, Stderr io.Writer
}

// ExitError says why a job failed, and with what status a launcher should exit.
type ExitError struct {
	Status int // as a shell gives it: the first failing rank's, 128 plus its signal, 126 or 127
	Reason string
}

func (e *ExitError) Error() string { return e.Reason }

// Run starts the job and returns when all its processes, and theirs, are gone. Meanwhile it passes
// this process's signals on to them, and the end of ctx as SIGTERM. A rank that fails or cannot
// start gives an *ExitError.
func Run(ctx context.Context, job Job) error {
	p, err := job.plan()
	if err != nil {
		return err
	}
	port, address, err := protocol.ReservePort([4]byte{127, 0, 0, 1})
	if err != nil {
		return fmt.Errorf("reserve a port for the rendezvous: %w", err)
	}
	defer func() { _ = port.Close() }()

	signals := make(chan os.Signal, 16)
	catch(signals, syscall.SIGTSTP, syscall.SIGCONT)
	defer signal.Stop(signals)

	cmd, control, err := startSupervisor(job, address)
	if err != nil {
		return fmt.Errorf("start the job's supervisor: %w", err)
	}
	defer func() { _ = control.Close() }()

	// A failed write means that the supervisor has ended, and Wait reports that.
	toSupervisor := gob.NewEncoder(control)
	_ = toSupervisor.Encode(p)
	ended := make(chan error)
	go func() { ended <- awaitSupervisor(cmd, control) }()
	for cancelled := ctx.Done(); ; {
		select {
		case err := <-ended:
			if cancelled == nil && ctx.Err() != nil {
				return errors.Join(ctx.Err(), err)
			}
			return err
		case <-cancelled:
			cancelled = nil
			_ = toSupervisor.Encode(syscall.SIGTERM)
		case sig := <-signals:
			if sig != syscall.SIGTSTP {
				_ = toSupervisor.Encode(sig)
				continue
			}
			_ = toSupervisor.Encode(syscall.SIGSTOP)
			_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		}
	}
}

// plan is the first message to the supervisor on the control socket. The later ones are signals to pass
// on. The supervisor's one reply is an ExitError, whose status is 0 after success.
type plan struct {
	Size  int
	Path  string
	Args  []string
	Grace time.Duration
}

func (job Job) plan() (plan, error) {
	switch {
	case job.Size < 1 || job.Size > config.MaxPEs:
		return plan{}, fmt.Errorf("%w: %d PEs, where a job has 1 to %d", errs.ErrOutOfRange, job.Size, config.MaxPEs)
	case job.Grace < 0:
		return plan{}, fmt.Errorf("%w: the grace period %v is negative", errs.ErrOutOfRange, job.Grace)
	case len(job.Command) == 0:
		return plan{}, errors.New("no program to run")
	}
	path, err := exec.LookPath(job.Command[0])
	if err != nil {
		return plan{}, cannotRun(job.Command[0], errors.Unwrap(err))
	}
	return plan{job.Size, path, job.Command, cmp.Or(job.Grace, DefaultGrace)}, nil
}

func cannotRun(program string, err error) *ExitError {
	status := 126
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		status = 127
	}
	return &ExitError{status, fmt.Sprintf("cannot run %q: %v", program, rlimit.Explain(err))}
}

// catch subscribes to the signals that are passed on, and to more. Under nohup, SIGHUP stays ignored.
func catch(c chan<- os.Signal, more ...os.Signal) {
	signal.Notify(c, append(more, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)...)
	if !signal.Ignored(syscall.SIGHUP) {
		signal.Notify(c, syscall.SIGHUP)
	}
}

func startSupervisor(job Job, rendezvous string) (cmd *exec.Cmd, control *os.File, err error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	control, theirs := os.NewFile(uintptr(fds[0]), "control"), os.NewFile(uintptr(fds[1]), "control")
	defer func() { _ = theirs.Close() }()
	cmd = &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{supervisorName},
		Env: append(append(os.Environ(), job.Env...),
			fmt.Sprintf("%s=%d", config.EnvSize, job.Size),
			config.EnvRendezvous+"="+rendezvous,
			config.EnvToken+"="+rand.Text()),
		Stdout: job.Stdout, Stderr: job.Stderr, ExtraFiles: []*os.File{theirs},
		// In a session of its own the job gets a terminal's signals once, through Run, and rank 0
		// can read that terminal without being in its foreground.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if job.Stdin != nil {
		cmd.Stdin = job.Stdin
	}
	if err := cmd.Start(); err != nil {
		return nil, nil, errors.Join(err, control.Close())
	}
	return cmd, control, nil
}

func awaitSupervisor(supervisor *exec.Cmd, control io.Reader) error {
	var failure ExitError
	readErr := gob.NewDecoder(control).Decode(&failure)
	if err := cmp.Or(supervisor.Wait(), readErr); err != nil {
		return fmt.Errorf("the job's supervisor: %w", err)
	}
	if failure.Status != 0 {
		return &failure
	}
	return nil
}
