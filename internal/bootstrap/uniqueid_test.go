package bootstrap

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
)

func makeID(t *testing.T) uniqueID {
	t.Helper()
	t.Setenv(config.EnvRendezvous, "127.0.0.1:1") // as under warprail run
	id, err := NewID("")
	if err != nil {
		t.Fatal(err)
	}
	v, err := parseID(id)
	if err != nil || v.address().Addr() != loopback {
		t.Fatalf("the id is for %v: %v", v.address(), err)
	}
	t.Cleanup(func() {
		if made, ok := idListeners.LoadAndDelete(v); ok {
			_ = made.(*net.TCPListener).Close()
		}
	})
	return v
}

func TestJoinByID(t *testing.T) {
	for _, size := range []int{1, 4} {
		v := makeID(t)
		together(size, func(rank int) {
			var g Group
			var err error
			if o := (Options{Rank: rank, Size: size}); rank == 0 {
				g, err = JoinID(within(t, waitLimit), o, v.encode())
			} else {
				g, err = v.join(within(t, waitLimit), o, nil) // as in another process
			}
			if err != nil {
				t.Error(err)
				return
			}
			defer leave(t, g)
			parts, err := g.AllGather(within(t, waitLimit), []byte{byte(rank)})
			if err != nil || len(parts) != size || int(parts[size-1][0]) != size-1 || g.Address() != loopback {
				t.Errorf("rank %d at %v gathered %v: %v", rank, g.Address(), parts, err)
			}
		})
		if _, err := JoinID(t.Context(), Options{Size: size}, v.encode()); !errors.Is(err, errs.ErrMismatch) {
			t.Errorf("a second use of the id: %v", err)
		}
	}
}

func TestMisusedID(t *testing.T) {
	refused := func(id [128]byte, rank int, kind error, text string) {
		t.Helper()
		_, err := JoinID(within(t, waitLimit), Options{Rank: rank, Size: 3}, id)
		if !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %v and %q", err, kind, text)
		}
	}
	v := makeID(t)
	far, damaged := v, v.encode()
	far.Host[0]++
	damaged[127]++
	refused([128]byte{}, 1, errs.ErrOutOfRange, "blank")
	refused(damaged, 1, errs.ErrOutOfRange, "damaged")
	refused(far.encode(), 1, errs.ErrMismatch, config.EnvInterface)
	refused(v.encode(), 1, errs.ErrMismatch, "so it must be rank 0")
	refused(v.encode(), 0, errs.ErrMismatch, "rank 0 must make the id")
	refused(v.encode(), 2, errs.ErrPeerLost, "stopped listening")
}

func TestIDInterface(t *testing.T) {
	for pattern, want := range map[string]bool{
		"eth": true, "ib, eth1": true, "ib,": false, "=eth": false, "=ib0,eth1": true, "^eth": false, "^=eth": true, "^lo,docker": true,
	} {
		if selects(pattern, "eth1") != want {
			t.Errorf("%q selects eth1: want %v", pattern, want)
		}
	}
	t.Setenv(config.EnvIDInterface, " =lo ")
	makeID(t)
	t.Setenv(config.EnvIDInterface, "=absent")
	if _, err := NewID(""); err == nil || !strings.Contains(err.Error(), config.EnvIDInterface) {
		t.Errorf("an absent interface: %v", err)
	}
	if p, err := findLocalHostForID("lo"); err != nil || p.named != loopback {
		t.Errorf("the named interface gave %v: %v", p.named, err)
	}
}

func TestLaunchedOnOneHost(t *testing.T) {
	for env, want := range map[string]bool{
		"": false, "WARPRAIL_RENDEZVOUS=[::1]:7": true, "WARPRAIL_RENDEZVOUS=node0:7": false,
		"WORLD_SIZE=8 LOCAL_WORLD_SIZE=8": true, "WORLD_SIZE=16 LOCAL_WORLD_SIZE=8": false, "WORLD_SIZE=8": false,
		"OMPI_COMM_WORLD_SIZE=2 OMPI_COMM_WORLD_LOCAL_SIZE=2": true, "PMI_SIZE=1 MPI_LOCALNRANKS=1": false,
	} {
		t.Run(env, func(t *testing.T) {
			for pair := range strings.FieldsSeq(env) {
				name, value, _ := strings.Cut(pair, "=")
				t.Setenv(name, value)
			}
			if launchedOnOneHost() != want {
				t.Errorf("want %v", want)
			}
		})
	}
}

func FuzzID(f *testing.F) {
	seed := uniqueID{Magic: idMagic, IP: loopback.As16(), Port: 1}.encode()
	f.Add(seed[:])
	f.Add(idMagic[:])
	f.Fuzz(func(t *testing.T, data []byte) {
		var id [128]byte
		copy(id[:], data)
		v, err := parseID(id)
		if err == nil && (v.encode() != id || config.CheckRendezvous(v.address().String()) != nil) {
			t.Errorf("accepted %x as %v", id, v.address())
		}
	})
}
