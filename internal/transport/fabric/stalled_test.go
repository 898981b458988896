//go:build !nofabric

package fabric_test

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math/bits"
	"os"
	"path/filepath"
	"testing"

	"github.com/warprail/warprail/internal/testkit/conformance"
	"github.com/warprail/warprail/internal/transport"
	"github.com/warprail/warprail/internal/transport/fabric"
)

func TestStalledPeers(t *testing.T) {
	need(t, "tcp")
	conformance.RunStalled(t, func() (transport.Endpoint, error) { return fabric.Open(fabric.Config{Provider: "tcp"}) })
}

func TestConnectOpensNothing(t *testing.T) {
	need(t, "tcp")
	p := newParty(t, "tcp", 8)
	conformance.RunManyPeers(t, p, func(i int) []byte {
		address := p.Address()
		binary.BigEndian.PutUint16(address[bytes.IndexByte(address, 0)+1+6:], uint16(2+i)) // 127.0.x.y
		return address
	}, func() int {
		descriptors, err := os.ReadDir("/proc/self/fd")
		must(t, err)
		return len(descriptors)
	})
}

func TestKeysAreRandom(t *testing.T) {
	eachProvider(t, func(t *testing.T, provider string) {
		p := newParty(t, provider, 8)
		var varied uint64
		for range 64 {
			region, err := p.Register(p.memory)
			must(t, err)
			varied |= region.Key().Token ^ p.region.Key().Token
		}
		if bits.OnesCount64(varied) != 64 {
			t.Errorf("only the bits %#x vary", varied)
		}
	})
}

func TestKilledProcessesFileIsRemoved(t *testing.T) {
	need(t, "shm")
	if inChild() {
		newParty(t, "shm", 8)
		fmt.Println("open")
		_, _ = io.Copy(io.Discard, os.Stdin) // until it is killed
		return
	}
	cmd := child(t)
	_, err := cmd.StdinPipe()
	must(t, err)
	stdout, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	_, err = bufio.NewReader(stdout).ReadString('\n')
	must(t, err)
	files := func() int {
		must(t, newParty(t, "shm", 8).Close())
		found, err := filepath.Glob(fmt.Sprintf("/dev/shm/%d:*", cmd.Process.Pid))
		must(t, err)
		return len(found)
	}
	if n := files(); n != 1 {
		t.Errorf("the live process has %d files", n)
	}
	must(t, cmd.Process.Kill())
	_ = cmd.Wait() // it reports the signal
	if n := files(); n != 0 {
		t.Errorf("the dead process has %d files", n)
	}
}
