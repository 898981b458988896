//go:build !nofabric

package fabric_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/fabric"
)

const childEnv = "FABRIC_TEST_CHILD"

func inChild() bool { return os.Getenv(childEnv) != "" }

// child prepares a fresh process that runs the calling test alone.
func child(t *testing.T, env ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), 30*time.Second)
	t.Cleanup(cancel)
	self, err := os.Executable()
	must(t, err)
	cmd := exec.CommandContext(ctx, self, "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	cmd.Env = append(append(os.Environ(), childEnv+"=1", "GORACE=atexit_sleep_ms=0"), env...)
	cmd.Dir = t.TempDir()
	return cmd
}

func TestMissingLibrary(t *testing.T) {
	if !inChild() {
		if out, err := child(t, fabric.LibraryEnv+"=/missing/libfabric.so.1").CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}
		return
	}
	_, err := fabric.Open(fabric.Config{Provider: "tcp"})
	if !errors.Is(err, errs.ErrNotSupported) || !strings.Contains(err.Error(), "/missing/") || !strings.Contains(err.Error(), "apt install") {
		t.Fatalf("got %v, want ErrNotSupported with the path and the remedy", err)
	}
}

func TestSignalsStayGos(t *testing.T) {
	if !inChild() {
		need(t, "shm")
		out, err := child(t).CombinedOutput()
		var exit *exec.ExitError
		if !errors.As(err, &exit) || exit.Sys().(syscall.WaitStatus).Signal() != syscall.SIGTERM {
			t.Fatalf("got %v, want death by SIGTERM\n%s", err, out)
		}
		return
	}
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, os.Interrupt)
	environment := len(os.Environ())
	stop := make(chan struct{})
	go func() { // faults all through the loading, too
		for {
			select {
			case <-stop:
				return
			case <-time.After(5 * time.Millisecond):
				fault()
			}
		}
	}()
	_, err := fabric.Version()
	must(t, err)
	stop <- struct{}{}
	if len(os.Environ()) != environment {
		t.Fatal("loading changed the environment")
	}

	p := newParty(t, "shm", 8)
	if fault() == nil {
		t.Fatal("a nil dereference did not panic")
	}
	must(t, syscall.Kill(os.Getpid(), syscall.SIGINT))
	<-interrupts
	_, err = p.Connect(p.Address()) // needs the file that the provider's handler would have removed
	must(t, err)
	must(t, p.Close())
	must(t, syscall.Kill(os.Getpid(), syscall.SIGTERM))
	time.Sleep(10 * time.Second)
}

var nowhere *int

func fault() (recovered any) {
	defer func() { recovered = recover() }()
	return map[int]any{}[*nowhere]
}

type endpointInfo struct {
	Address []byte
	Key     transport.Key
}

func TestPeerInAnotherProcessCloses(t *testing.T) {
	eachProvider(t, func(t *testing.T, provider string) {
		const size = 1 << 20
		want := bytes.Repeat([]byte("rail"), size/4)
		if inChild() {
			serveUntilWritten(t, newParty(t, provider, size), want)
			return
		}
		cmd := child(t)
		stdin, err := cmd.StdinPipe()
		must(t, err)
		stdout, err := cmd.StdoutPipe()
		must(t, err)
		must(t, cmd.Start())

		all := connected(t, provider, 2, size)
		a, live := all[0], all[1]
		copy(a.memory, want)
		must(t, json.NewEncoder(stdin).Encode(endpointInfo{Address: a.Address()}))
		var far endpointInfo
		must(t, json.NewDecoder(stdout).Decode(&far))
		_, err = a.Connect(far.Address)
		must(t, err)
		must(t, a.run(a.writeTo(2, far.Key)))
		must(t, stdin.Close())
		out, _ := io.ReadAll(stdout)
		if err := cmd.Wait(); err != nil {
			t.Fatalf("%v\n%s", err, out)
		}

		_, err = a.Poll(nil) // TCP learns of the close
		must(t, err)
		if n, err := a.Post([]transport.Op{a.writeTo(2, far.Key)}); n != 0 || err != nil && !errors.Is(err, errs.ErrPeerLost) {
			t.Fatalf("posting to the closed peer gave %d, %v", n, err)
		}
		must(t, a.run(a.writeTo(1, live.region.Key()), live))
		if !bytes.Equal(live.memory, want) {
			t.Error("the live peer has the wrong bytes")
		}
	})
}

// serveUntilWritten polls until the parent closes standard input, and then checks what it wrote.
func serveUntilWritten(t *testing.T, p party, want []byte) {
	stdin := bufio.NewReader(os.Stdin)
	var parent endpointInfo
	must(t, json.NewDecoder(stdin).Decode(&parent))
	_, err := p.Connect(parent.Address)
	must(t, err)
	must(t, json.NewEncoder(os.Stdout).Encode(endpointInfo{p.Address(), p.region.Key()}))
	over := make(chan error, 1)
	go func() {
		_, err := io.Copy(io.Discard, stdin)
		over <- err
	}()
	for len(over) == 0 {
		_, err := p.Poll(nil)
		must(t, err)
	}
	if !bytes.Equal(p.memory, want) {
		t.Error("the wrong bytes arrived")
	}
}
