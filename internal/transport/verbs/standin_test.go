//go:build !noverbs

package verbs

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/idle"
	"github.com/warprail/warprail/internal/testkit/conformance"
	"github.com/warprail/warprail/internal/transport"
)

// eachService runs a test with two of the stand-in's devices, which differ in their limits.
func eachService(t *testing.T, test func(t *testing.T, a, b string)) {
	useStandIn(t)
	t.Run("RC", func(t *testing.T) { test(t, "ib0", "ib1") })
	t.Run("SRD", func(t *testing.T) { test(t, "efa0", "efa1") })
}

func TestConformance(t *testing.T) {
	eachService(t, func(t *testing.T, a, b string) {
		conformance.Run(t, func() conformance.Opener {
			return func() (transport.Endpoint, error) {
				a, b = b, a
				return Open(Config{Device: a})
			}
		})
	})
}

func TestDevices(t *testing.T) {
	useStandIn(t)
	all, err := Devices(Config{})
	must(t, err)
	var names []string
	for _, info := range all {
		names = append(names, info.Device+" "+strings.Split(info.Provider, ",")[0])
	}
	if want := []string{"ib0 RC on InfiniBand", "ib1 RC on InfiniBand", "efa0 SRD on EFA", "efa1 SRD on EFA"}; !slices.Equal(names, want) {
		t.Errorf("got %q, want %q", names, want)
	}
	for device, want := range map[string]transport.Info{"": all[0], " ib1 : 1 ": all[1]} {
		if got := newRig(t, device).nodes[0].Info(); got != want {
			t.Errorf("%q opened %+v, want %+v", device, got, want)
		}
	}
	_, err = newRig(t, "ib0").nodes[0].Connect(newRig(t, "efa0").nodes[0].Address())
	expectError(t, err, nil, "ib0", "EFA", "InfiniBand")
}

func TestUnusableDevices(t *testing.T) {
	useStandIn(t)
	for device, words := range map[string][]string{
		"mlx5_9": {"no RDMA device", "use one of", "ib0"},
		"down0":  {"port is down", "cable"},
		"ib0:2":  {"no such port", "from 1 to 1"},
		"efa2":   {"no RDMA write", "fabric:efa"},
	} {
		_, err := Open(Config{Device: device})
		expectError(t, err, errs.ErrNotSupported, append(words, device)...)
	}
	for _, device := range []string{"ib0:", "ib0:0", "ib0:x", "ib0:256", ":1"} {
		_, err := Open(Config{Device: device})
		expectError(t, err, nil, "mlx5_0:1")
	}

	t.Setenv(config.EnvGIDIndex, " 1\r\n")
	_, err := Open(Config{Device: "ib0"})
	expectError(t, err, errs.ErrNotSupported, "ib0", "GID 1 is empty", config.EnvGIDIndex)
	t.Setenv(config.EnvGIDIndex, "0")
	e, err := Open(Config{Device: "ib0"})
	must(t, err)
	must(t, e.Close())
	t.Setenv(config.EnvGIDIndex, "-1")
	_, err = Devices(Config{})
	expectError(t, err, nil, config.EnvGIDIndex, "0 to 255")

	t.Setenv(config.EnvGIDIndex, "Auto")
	t.Setenv(EFALibraryEnv, filepath.Join(t.TempDir(), "missing.so"))
	_, err = Open(Config{Device: "efa0"})
	expectError(t, err, errs.ErrNotSupported, "efa0", "missing.so", EFALibraryEnv)
	t.Setenv(LibraryEnv, filepath.Join(t.TempDir(), "missing.so"))
	_, err = Devices(Config{})
	expectError(t, err, errs.ErrNotSupported, "missing.so", LibraryEnv)
}

// TestMixedTransfers posts batches whose operations are inlined, whole or split, and checks each
// one's bytes at the moment of its completion and of its notice.
func TestMixedTransfers(t *testing.T) {
	eachService(t, func(t *testing.T, first, second string) {
		const room, most = 200 << 10, 80
		r := newRig(t, first, second)
		a, b := r.nodes[0], r.nodes[1]
		local, remote := r.random(a, most*room), r.random(b, most*room)
		round := byte(0)
		rapid.Check(t, func(t *rapid.T) {
			round++
			ops, notices := make([]transport.Op, rapid.IntRange(1, most).Draw(t, "count")), 0
			for i := range ops {
				op := rma(rapid.SampledFrom([]transport.Kind{transport.Write, transport.WriteImm, transport.Read}).Draw(t, "kind"), 1, local, remote)
				op.Length = rapid.SampledFrom([]uint64{0, 8, 64, 65, 32 << 10, 64 << 10, 64<<10 + 1, 128 << 10, room}).Draw(t, "length")
				op.ID, op.Imm, op.Offset, op.RemoteOffset = uint64(i), uint32(i), uint64(i*room), uint64(i*room)
				for at := op.Offset; at < op.Offset+op.Length; at += 32 << 10 { // in every fragment
					local.data[at], remote.data[at] = round, ^round
				}
				ops[i] = op
				if op.Kind == transport.WriteImm {
					notices++
				}
			}
			landed := func(i uint64) { r.same(local.data[i*room:][:ops[i].Length], remote.data[i*room:][:ops[i].Length]) }
			completed, noticed := map[uint64]bool{}, map[uint32]bool{}
			r.post(a, ops...)
			r.until("the batch", func() bool {
				for _, done := range a.seen {
					if done.Err != nil || completed[done.ID] || done.Kind != ops[done.ID].Kind {
						t.Fatalf("got %+v", done)
					}
					completed[done.ID] = true
					landed(done.ID)
				}
				for _, done := range b.seen {
					if noticed[done.Imm] || ops[done.Imm].Kind != transport.WriteImm {
						t.Fatalf("got %+v", done)
					}
					noticed[done.Imm] = true
					landed(uint64(done.Imm))
				}
				a.seen, b.seen = nil, nil
				return len(completed) == len(ops) && len(noticed) == notices
			})
		})
	})
}

func TestWaitingSendsHoldUpNothing(t *testing.T) {
	eachService(t, func(t *testing.T, a, b string) { testWaitingSends(newRig(t, a, b)) })
}

// testWaitingSends also gives more notices than there are receives for them.
func testWaitingSends(r *rig) {
	a, b := r.nodes[0], r.nodes[1]
	src, dst := r.random(a, 8), r.random(b, 8)
	_, err := a.Post(slices.Repeat([]transport.Op{rma(transport.Send, 1, src, dst)}, slotCount))
	must(r.T, err)
	count := b.noticeDepth + slotCount
	r.post(a, slices.Repeat([]transport.Op{rma(transport.WriteImm, 1, src, dst)}, count)...)
	for _, done := range append(r.take(a, count), r.take(b, count)...) {
		if done.Err != nil || done.Kind != transport.WriteImm && done.Kind != transport.Notice {
			r.Fatalf("got %+v", done)
		}
	}
	r.same(dst.data, src.data)
}

func TestRefusedKey(t *testing.T) {
	eachService(t, func(t *testing.T, a, b string) { testRefusedKey(newRig(t, a, b)) })
}

func testRefusedKey(r *rig) {
	a, b := r.nodes[0], r.nodes[1]
	src, own := r.random(a, 200<<10), r.random(a, 200<<10)
	op := rma(transport.WriteImm, 1, src, r.random(b, 200<<10))
	op.Remote.Token ^= 0x5a
	expectError(r.T, r.do(a, op), errs.ErrOutOfRange, "peer 1", a.info.Device, "key")
	must(r.T, r.do(a, rma(transport.Write, 0, src, own)))
	r.same(own.data, src.data)
	r.take(b, 0)
}

func TestLostPeer(t *testing.T) {
	eachService(t, func(t *testing.T, a, b string) {
		r := newRig(t, a, b, a)
		testLostPeer(r, func() { must(t, r.nodes[1].Close()) })
	})
}

// testLostPeer expects a completion for every operation to node 1, and node 2 to stay in reach.
func testLostPeer(r *rig, lose func()) {
	a := r.nodes[0]
	src, gone, dst := r.random(a, 100<<10), r.random(r.nodes[1], 100<<10), r.random(r.nodes[2], 100<<10)
	op := rma(transport.Write, 1, src, gone)
	must(r.T, r.do(a, op))
	lose()
	count, err := a.Post(slices.Repeat([]transport.Op{op}, slotCount))
	must(r.T, err)
	if count == 0 {
		r.Fatal("nothing was accepted")
	}
	live := rma(transport.Write, 2, src, dst)
	live.ID = 1
	r.post(a, live)
	for _, done := range r.take(a, count+1) {
		if done.ID == 1 {
			must(r.T, done.Err)
		} else {
			expectError(r.T, done.Err, errs.ErrPeerLost, "peer 1", a.info.Device, a.peers[1].String())
		}
	}
	r.same(dst.data, src.data)
	_, err = a.Post([]transport.Op{op})
	expectError(r.T, err, errs.ErrPeerLost, "peer 1", a.info.Device)
	must(r.T, r.do(a, live))
	if len(a.slots.free) != len(a.slots.all) {
		r.Errorf("%d of %d slots came back", len(a.slots.free), len(a.slots.all))
	}
}

func TestConnectionsAreMadeOnFirstUse(t *testing.T) {
	useStandIn(t)
	r := newRigWith(t, Config{Unordered: true}, slices.Repeat([]string{"ib0"}, 2*helloDepth)...)
	hub := r.nodes[0]
	if len(hub.queues.pairs) != 1 {
		t.Fatalf("Connect made %d queue pairs", len(hub.queues.pairs)-1)
	}
	word := r.random(hub, 8)
	for i, n := range r.nodes[1:] { // both sides at once, and more of them than there are buffers
		other := r.random(n, 8)
		r.post(n, rma(transport.Read, 0, other, word))
		r.post(hub, rma(transport.Write, transport.Peer(1+i), word, other))
	}
	for _, done := range r.take(hub, len(r.nodes)-1) {
		must(t, done.Err)
	}
	for _, n := range r.nodes[1:] {
		must(t, r.take(n, 1)[0].Err)
		if len(n.queues.pairs) != 2 {
			t.Fatalf("one connection took %d queue pairs", len(n.queues.pairs)-1)
		}
	}
}

func TestSilentPeer(t *testing.T) {
	useStandIn(t)
	r := newRig(t, "ib0", "ib1")
	a, b := r.nodes[0], r.nodes[1]
	a.handshake.timeout, b.paused = 20*time.Millisecond, true
	expectError(t, r.do(a, rma(transport.Write, 1, r.random(a, 8), r.random(b, 8))), errs.ErrPeerLost, "peer 1", "ib0", "no answer")
}

func TestIdle(t *testing.T) {
	eachService(t, func(t *testing.T, a, b string) { testIdle(newRig(t, a, b)) })
}

// testIdle has both sides sleep whenever a poll finds nothing, from before the handshake on.
func testIdle(r *rig) {
	const rounds, limit = 20, 20 * time.Second
	a, b := r.nodes[0], r.nodes[1]
	op := rma(transport.WriteImm, 1, r.random(a, 8), r.random(b, 8))
	await := func(n *node, sleeper *idle.Sleeper, kind transport.Kind) {
		for out := make([]transport.Completion, 1); ; {
			if count, err := n.Poll(out); count == 1 || err != nil {
				if err != nil || out[0].Err != nil || out[0].Kind != kind {
					r.Errorf("got %+v, %v", out[0], err)
				}
				return
			}
			// A signal can cut a sleep short.
			for watch, start := (idle.Watch{Fabric: n.Idle()}), time.Now(); !sleeper.Sleep(watch, limit); {
				if time.Since(start) >= limit {
					r.Error("nothing ended the sleep")
					return
				}
			}
		}
	}
	var sleepers [2]*idle.Sleeper
	for i := range sleepers {
		var err error
		sleepers[i], err = idle.NewSleeper()
		must(r.T, err)
		defer func() { must(r.T, sleepers[i].Close()) }()
	}
	for range rounds {
		noticed := make(chan struct{})
		go func() { await(b, sleepers[1], transport.Notice); close(noticed) }()
		r.post(a, op)
		await(a, sleepers[0], transport.WriteImm)
		<-noticed
	}
	r.until("the last hellos", func() bool { return !sleepers[1].Sleep(idle.Watch{Fabric: b.Idle()}, time.Millisecond) })
}

// onGPU marks an address as the stand-in's GPU memory.
const onGPU = 1 << 62

func TestDeviceMemory(t *testing.T) {
	eachService(t, func(t *testing.T, able, unable string) {
		r := newRig(t, able, unable)
		a, b := r.nodes[0], r.nodes[1]
		fd, err := unix.MemfdCreate("gpu", unix.MFD_CLOEXEC)
		must(t, err)
		file := os.NewFile(uintptr(fd), "gpu")
		defer func() { must(t, file.Close()) }()
		must(t, file.Truncate(1<<20))
		gpu, err := unix.Mmap(fd, 0, 1<<20, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		must(t, err)
		defer func() { must(t, unix.Munmap(gpu)) }()

		const offset = 64<<10 + 256
		data := gpu[offset:][:16] // short enough to be inlined
		m := transport.DeviceMemory{Address: onGPU | uint64(uintptr(unsafe.Pointer(&data[0]))), Length: 16, Ordinal: 3, Offset: offset}
		for dmabuf, remedy := range map[int]string{fd: "Linux 5.12", -1: "nvidia-peermem"} {
			m.DMABuf = dmabuf
			_, err := b.RegisterDevice(m)
			expectError(t, err, errs.ErrNotSupported, unable, "GPU 3", "ibv_reg_", remedy)
			region, err := a.RegisterDevice(m)
			must(t, err)
			device, in, out, inbox := buffer{region, data}, r.random(b, 16), r.random(b, 16), r.random(b, 16)
			must(t, r.do(b, rma(transport.Write, 0, in, device)))
			r.same(data, in.data)
			must(t, r.do(a, rma(transport.Write, 1, device, out)))
			r.same(out.data, in.data)
			r.post(a, rma(transport.Send, 1, device, inbox))
			must(t, r.do(b, rma(transport.Recv, 0, inbox, inbox)))
			must(t, r.take(a, 1)[0].Err)
			r.same(inbox.data, in.data)
			clear(data)
			r.post(b, rma(transport.Send, 0, in, device))
			must(t, r.do(a, rma(transport.Recv, 1, device, device)))
			must(t, r.take(b, 1)[0].Err)
			r.same(data, in.data)
			must(t, region.Close())
		}
		m.DMABuf, m.Offset = fd, offset+1
		_, err = a.RegisterDevice(m)
		expectError(t, err, nil, "pages")
	})
}
