package faults

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/testkit/testenv"
	"github.com/warprail/warprail/internal/transport/backend"
	"github.com/warprail/warprail/internal/transport/fabric"
)

// stepLimit is how long a test waits for any one step before it calls that a hang.
const stepLimit = time.Minute

type fault string

const (
	kill   fault = "killed"
	pause  fault = "paused"
	cutOff fault = "cut off"
)

// plan describes a job, to the test and to its PEs.
type plan struct {
	Script      string // what the PEs do; a key of scripts
	Transport   string
	Rails       int
	QueuePairs  int
	Size        int
	Hosts       []int // each PE's; nil if there is one
	Victims     []int
	Fault       fault
	Brief       bool // the pause is too short to count
	PeerTimeout time.Duration
	Seed        uint64 // of the traffic; 0 for the suite's
}

func (p *plan) victim(rank int) bool { return slices.Contains(p.Victims, rank) }

func (p *plan) all() (ranks []int) {
	for rank := range p.Size {
		ranks = append(ranks, rank)
	}
	return ranks
}

func (p *plan) survivors() []int { return slices.DeleteFunc(p.all(), p.victim) }

func (p *plan) host(rank int) int {
	if p.Hosts == nil {
		return 0
	}
	return p.Hosts[rank]
}

// onRDMA says that the job runs on the two devices of the Soft-RoCE guest, with the victims on the second.
func (p *plan) onRDMA() bool { return strings.HasSuffix(p.Transport, "verbs") }

// isolateVictims lets the victims be cut off.
func (p *plan) isolateVictims() {
	if p.onRDMA() {
		return
	}
	p.Hosts = make([]int, p.Size)
	for rank := range p.Hosts {
		if p.victim(rank) != p.victim(0) {
			p.Hosts[rank] = 1
		}
	}
}

// job is the test's side of some processes. Each says on its standard output how far it has come,
// and is told on its standard input when to go on.
type job struct {
	*testing.T
	plan
	began time.Time
	hosts []*host
	pes   []*process
}

type process struct {
	cmd      *exec.Cmd
	commands io.Writer
	events   chan event // closed when it has exited
	output   strings.Builder
	err      error
	exited   sync.WaitGroup
}

type event struct {
	Name string
	At   time.Time
}

func start(t *testing.T, p plan) *job {
	if p.Transport != backend.IPC && !p.onRDMA() {
		_, err := fabric.Version()
		testenv.Need(t, "fabric", err)
	}
	p.PeerTimeout = cmp.Or(p.PeerTimeout, *peerTimeout)
	if p.Seed == 0 {
		p.Seed = testenv.Seed(t)
	}
	j := &job{T: t, plan: p, began: time.Now()}
	var rendezvous string
	j.hosts, rendezvous = newHosts(t, 1+slices.Max(append([]int{0}, p.Hosts...)))
	role, err := json.Marshal(p)
	j.must(err)
	self, err := os.Executable()
	j.must(err)
	t.Cleanup(j.end)
	for rank := range p.Size {
		cmd := exec.Command(self)
		cmd.Env = append(slices.DeleteFunc(os.Environ(), isSetting), roleEnv+"="+string(role),
			fmt.Sprint("WARPRAIL_RANK=", rank), fmt.Sprint("WARPRAIL_SIZE=", p.Size), "WARPRAIL_RENDEZVOUS="+rendezvous,
			"WARPRAIL_TOKEN=faults", "WARPRAIL_LOG=warn,failure=info", "GORACE=atexit_sleep_ms=0 "+os.Getenv("GORACE"))
		j.launch(j.hosts[p.host(rank)], cmd)
	}
	return j
}

func isSetting(variable string) bool {
	return strings.HasPrefix(variable, "WARPRAIL_") && !strings.HasPrefix(variable, fabric.LibraryEnv+"=")
}

func (j *job) launch(h *host, cmd *exec.Cmd) {
	p := &process{cmd: cmd, events: make(chan event, 16)}
	cmd.Stderr, cmd.SysProcAttr = &p.output, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stdout, err := cmd.StdoutPipe()
	j.must(err)
	p.commands, err = cmd.StdinPipe()
	j.must(err)
	h.do(j.T, cmd.Start)
	j.pes = append(j.pes, p)
	p.exited.Go(func() {
		for events := json.NewDecoder(bufio.NewReader(stdout)); ; {
			var e event
			if events.Decode(&e) != nil {
				break
			}
			p.events <- e
		}
		p.err = cmd.Wait()
		close(p.events)
	})
}

// end leaves no process. After a failure it shows what each wrote, and where it was.
func (j *job) end() {
	if j.Failed() {
		j.Logf("the job: %+v", j.plan)
		for _, p := range j.pes {
			_ = p.cmd.Process.Signal(unix.SIGQUIT) // this and the kill fail once it has exited
		}
		time.Sleep(500 * time.Millisecond)
	}
	for rank, p := range j.pes {
		_ = p.cmd.Process.Kill()
		p.exited.Wait()
		if j.Failed() {
			j.Logf("PE %d: %v\n%s", rank, p.err, &p.output)
		}
	}
}

func (j *job) must(err error) {
	if err != nil {
		j.Helper()
		j.Fatal(err)
	}
}

// await returns when the last of the PEs said name.
func (j *job) await(name string, ranks ...int) (last time.Time) {
	j.Helper()
	for start, waiting := time.Now(), slices.Clone(ranks); len(waiting) > 0; time.Sleep(2 * time.Millisecond) {
		if time.Since(start) > stepLimit {
			j.Fatalf("PEs %v hang before %q", waiting, name)
		}
		waiting = slices.DeleteFunc(waiting, func(rank int) bool {
			select {
			case e := <-j.pes[rank].events:
				if e.Name != name {
					j.Fatalf("PE %d said %q in place of %q", rank, cmp.Or(e.Name, "nothing more"), name)
				}
				if e.At.After(last) {
					last = e.At
				}
				return true
			default:
				return false
			}
		})
	}
	if name != "" {
		j.Logf("%5d ms: PEs %v: %s", last.Sub(j.began).Milliseconds(), ranks, name)
	}
	return last
}

func (j *job) command(command string, ranks ...int) {
	for _, rank := range ranks {
		_, _ = fmt.Fprintln(j.pes[rank].commands, command) // the next await reports one that has exited
	}
}

// close has the PEs close and exit, and returns how long the closing took.
func (j *job) close(ranks ...int) time.Duration {
	j.Helper()
	start := time.Now()
	j.command("close", ranks...)
	took := j.await("closed", ranks...).Sub(start)
	j.await("", ranks...)
	for _, rank := range ranks {
		j.must(j.pes[rank].err)
	}
	return took
}

// inject returns once the fault has taken effect.
func (j *job) inject(ranks ...int) {
	j.Helper()
	switch {
	case j.Fault != cutOff:
		for _, rank := range ranks {
			j.signal(rank)
		}
	case j.onRDMA():
		j.hosts[0].ip(j.T, "link set port1 down")
		j.Cleanup(func() { j.hosts[0].ip(j.T, "link set port1 up") })
	default:
		j.hosts[j.host(ranks[0])].cutOff(j.T)
	}
}

func (j *job) signal(rank int) {
	p := j.pes[rank]
	if j.Fault == kill {
		j.must(p.cmd.Process.Kill())
		p.exited.Wait()
		return
	}
	j.must(p.cmd.Process.Signal(unix.SIGSTOP))
	err := error(unix.EINTR)
	for err == unix.EINTR { //nolint:errorlint // it is the bare number
		err = unix.Waitid(unix.P_PID, p.cmd.Process.Pid, new(unix.Siginfo), unix.WSTOPPED|unix.WEXITED|unix.WNOWAIT, nil)
	}
	j.must(err)
}

func (j *job) resume(ranks ...int) {
	for _, rank := range ranks {
		j.must(j.pes[rank].cmd.Process.Signal(unix.SIGCONT))
	}
}

// network is a transport and its count of rails.
type network struct {
	transport string
	rails     int
}

func (n network) String() string {
	if n.rails > 1 {
		return fmt.Sprintf("%s on %d rails", n.transport, n.rails)
	}
	return n.transport
}

var (
	ipc, shm       = network{"ipc", 1}, network{"fabric:shm", 1}
	tcp, tcpOnTwo  = network{"fabric:tcp", 1}, network{"fabric:tcp", 2}
	mappedAndByTCP = network{"auto", 1}
)

// networks returns those of -transports, or else the usual ones.
func networks(usual ...network) (all []network) {
	if *transports == "" {
		return usual
	}
	for name := range strings.SplitSeq(*transports, ",") {
		all = append(all, network{name, 1})
	}
	return all
}

// together runs a subtest beside others, unless it could cut the guest's link from under them.
func together(t *testing.T, name string, test func(t *testing.T)) {
	t.Run(name, func(t *testing.T) {
		overlapping(t)
		test(t)
	})
}

func overlapping(t *testing.T) {
	if *transports == "" {
		t.Parallel()
	}
}
