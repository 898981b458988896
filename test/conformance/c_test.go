package conformance

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warprail/warprail/internal/proxy/ring"
	"github.com/warprail/warprail/internal/testkit/ctest"
	"github.com/warprail/warprail/internal/testkit/cudatest"
	"github.com/warprail/warprail/pkg/shmem"
)

func TestC(t *testing.T) {
	t.Parallel()
	program := ctest.Compile(t, cudatest.CXX(t), "-std=c++17", "-O0", "testdata/program.cc")

	eachTransport(t, func(t *testing.T, transport string) {
		launcher := cLauncher{t: t, program: program, settings: []string{"WARPRAIL_TRANSPORT=" + transport}}
		r := runner{start: launcher.start}
		defer r.close(t)
		r.run(t, table, shmem.Host, only(cAPI))
	})

	// The mock driver gives the PEs a device heap, and a context for kernels' calls.
	t.Run("mock driver", func(t *testing.T) {
		t.Parallel()
		needTransport(t, "fabric:tcp")
		launcher := cLauncher{t: t, program: program, settings: []string{
			"WARPRAIL_TRANSPORT=fabric:tcp", "WARPRAIL_GPU=auto", "WARPRAIL_LIBCUDA=" + cudatest.MockDriver(t),
		}}
		r := runner{start: launcher.start}
		defer r.close(t)
		r.run(t, ordinaryCases(), shmem.Device, only(cAPI))
		r.run(t, ordinaryCases(), shmem.Host, mixed(cAPI, kernelAPI)...)
	})

	// The runs above set an error handler. Without one, a call that fails ends the job.
	t.Run("no handler", func(t *testing.T) {
		t.Parallel()
		launcher := cLauncher{t: t, program: program, settings: []string{"WARPRAIL_TRANSPORT=ipc"}, noHandler: true}
		for _, c := range table {
			if c.fatalInC != "" {
				t.Run(c.name, func(t *testing.T) { checkFatal(t, launcher, c) })
			}
		}
	})
}

func checkFatal(t *testing.T, launcher cLauncher, c testCase) {
	r := runner{start: launcher.start}
	defer r.close(t)
	err := r.play(performance{testCase: c, element: u64, memory: shmem.Host, cast: only(cAPI)}, longTimeout)
	var exit cJobError
	if !errors.As(err, &exit) || exit.Status == 0 || strings.Count(exit.Stderr, c.fatalInC+": ") != 1 {
		t.Errorf("the job should fail with one message about %s, and ended with: %v", c.fatalInC, err)
	}
}

// cLauncher starts testdata/program.cc under warprail run.
type cLauncher struct {
	t         *testing.T
	program   string
	settings  []string
	noHandler bool
}

// cJobError is a job that failed.
type cJobError struct{ ctest.Result }

func (e cJobError) Error() string {
	return fmt.Sprintf("status %d\n%s%s", e.Status, e.Stdout, e.Stderr)
}

func (l cLauncher) start(timeout time.Duration) (*job, error) {
	folder, err := os.MkdirTemp("", "conformance") // t.TempDir can be too long for a socket's path
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(folder) }()
	listener, err := net.Listen("unix", filepath.Join(folder, "socket"))
	if err != nil {
		return nil, err
	}
	exited := l.launch(listener, timeout)

	var members []*cPE
	j := &job{timeout: timeout}
	var aborted atomic.Bool
	j.abort = func() { // each process exits when it next reads, and its loss ends the others' waits
		aborted.Store(true)
		for _, pe := range members {
			_ = pe.close()
		}
	}
	j.finish = func() error {
		if aborted.Load() {
			return <-exited
		}
		var finalizing errgroup.Group
		for _, pe := range members {
			finalizing.Go(func() error { return pe.ask(cRequest{Kind: cFinalize}) })
		}
		err := finalizing.Wait()
		j.abort()
		return errors.Join(err, <-exited)
	}
	for range pes {
		pe, rank, err := acceptPE(listener)
		if err != nil {
			j.abort()
			return nil, errors.Join(err, <-exited)
		}
		members, j.pes[rank] = append(members, pe), pe
	}
	return j, nil
}

// launch starts the processes. When they have exited it closes the listener, and says how they did.
func (l cLauncher) launch(listener net.Listener, timeout time.Duration) <-chan error {
	handler := "handler"
	if l.noHandler {
		handler = "no-handler"
	}
	settings := slices.Concat(l.settings, []string{
		"WARPRAIL_TIMEOUT=" + timeout.String(), "WARPRAIL_HEAP_SIZE=8M", "WARPRAIL_HOST_HEAP_SIZE=8M", "WARPRAIL_LOG=error",
	})
	exited := make(chan error, 1)
	go func() {
		defer close(exited)
		defer func() { _ = listener.Close() }()
		if result := ctest.Run(l.t, pes, settings, l.program, listener.Addr().String(), handler); result.Status != 0 {
			exited <- cJobError{result}
		}
	}()
	return exited
}

func acceptPE(listener net.Listener) (pe *cPE, rank int32, err error) {
	conn, err := listener.Accept()
	if err != nil {
		return nil, 0, err
	}
	if err := binary.Read(conn, binary.NativeEndian, &rank); err != nil {
		return nil, 0, errors.Join(err, conn.Close())
	}
	return &cPE{conn: conn}, rank, nil
}

// The kinds of request, and the two structs, mirror testdata/program.cc.
const (
	cAllocateHost = iota
	cAllocateDevice
	cLibraryCalls
	cKernelCalls
	cBarrier
	cFinalize
)

type cRequest struct {
	Kind    int32
	Element element
	Count   int32
}

type cReply struct {
	Ending   ending
	Reported int32
	Message  [1012]byte
}

// cPE is the test's end of the interpreter in one C process.
type cPE struct {
	conn    net.Conn
	element element
}

func (c *cPE) allocate(e element, length int, memory shmem.Memory) error {
	c.element = e
	request := cRequest{Kind: cAllocateHost, Element: e, Count: int32(length)}
	if memory == shmem.Device {
		request.Kind = cAllocateDevice
	}
	return c.ask(request)
}

func (c *cPE) perform(a api, calls []call) (failed int, err error) {
	request := cRequest{Kind: cLibraryCalls, Element: c.element, Count: int32(len(calls))}
	if a == kernelAPI {
		request.Kind = cKernelCalls
	}
	return c.exchange(request, calls)
}

func (c *cPE) barrier() error { return c.ask(cRequest{Kind: cBarrier}) }
func (c *cPE) close() error   { return c.conn.Close() }

func (c *cPE) ask(request cRequest) error {
	_, err := c.exchange(request, nil)
	return err
}

func (c *cPE) exchange(request cRequest, calls []call) (failed int, err error) {
	var reply cReply
	err = errors.Join(
		binary.Write(c.conn, binary.NativeEndian, request), binary.Write(c.conn, binary.NativeEndian, calls),
		binary.Read(c.conn, binary.NativeEndian, &reply), binary.Read(c.conn, binary.NativeEndian, calls))
	if err != nil {
		return 0, fmt.Errorf("reach the C program: %w", err)
	}
	if reply.Ending.Status == 0 {
		return 0, nil
	}
	return int(reply.Ending.Failed), agreed(reply.Ending.Status, reply.reportedError())
}

var lostPeer = regexp.MustCompile(`PE (\d+): peer lost`)

// reportedError is what the error handler got, as Go would have returned it.
func (r *cReply) reportedError() error {
	message, _, _ := bytes.Cut(r.Message[:], []byte{0})
	sentinel := statusErrors[ring.Status(r.Reported)]
	if sentinel == nil {
		return fmt.Errorf("code %d: %s", r.Reported, message)
	}
	err := fmt.Errorf("%w: %s", sentinel, message)
	if match := lostPeer.FindSubmatch(message); match != nil {
		rank, _ := strconv.Atoi(string(match[1]))
		return &shmem.PeerError{Rank: rank, Err: err}
	}
	return err
}
