package bootstrap

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/warprail/warprail/internal/bootstrap/protocol"
	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
)

// uniqueID is the content of a unique id, as in NCCL's and NVSHMEM's: all that a rank needs to reach rank 0.
// The id's 128 bytes are these fields, and then zeros.
type uniqueID struct {
	Magic [12]byte
	Host  [16]byte // a digest of the maker's HostID
	IP    [16]byte
	Port  uint16
	Token [32]byte
}

var idMagic = [12]byte([]byte("warprail id1"))

// idListeners holds the listener of each id that this process has made and not yet used.
var idListeners sync.Map

func hostDigest(host string) [16]byte {
	sum := sha256.Sum256([]byte(host))
	return [16]byte(sum[:])
}

func (v uniqueID) address() netip.AddrPort {
	return netip.AddrPortFrom(netip.AddrFrom16(v.IP).Unmap(), v.Port)
}

func (v uniqueID) encode() (id [128]byte) {
	_, _ = binary.Encode(id[:], binary.BigEndian, v) // it fits
	return id
}

func parseID(id [128]byte) (v uniqueID, err error) {
	_, _ = binary.Decode(id[:], binary.BigEndian, &v) // it fits
	switch {
	case id == [128]byte{}:
		err = errors.New("the id is blank: make it on rank 0, and copy it to the others")
	case v.Magic != idMagic || v.encode() != id || v.Port == 0 || v.address().Addr().IsUnspecified():
		err = errors.New("the id is damaged, or was not made by this version of warprail")
	}
	return v, err
}

// NewID returns a secret with which one job can form, with this process as its rank 0. It listens from
// now until JoinID: at the named interface, or else NVSHMEM's variable's, or else where idAddress says.
func NewID(iface string) ([128]byte, error) {
	id, err := newID(iface)
	if err != nil {
		err = fmt.Errorf("make a unique id: %w", rlimit.Explain(err))
	}
	return id, err
}

func newID(iface string) (id [128]byte, err error) {
	host, err := findLocalHostForID(iface)
	if err != nil {
		return id, err
	}
	address, err := host.idAddress()
	if err != nil {
		return id, err
	}
	listener, err := protocol.Listen(address)
	if err != nil {
		return id, err
	}
	v := uniqueID{Magic: idMagic, Host: hostDigest(host.id), IP: address.As16(), Port: protocol.AddressOf(listener).Port()}
	_, _ = rand.Read(v.Token[:]) // cannot fail
	idListeners.Store(v, listener)
	return v.encode(), nil
}

// idAddress chooses where the maker of an id listens. Who will hold the id is not known yet, so that is the address
// that other hosts are likeliest to reach, unless a launcher says that there are none.
func (h localHost) idAddress() (netip.Addr, error) {
	switch {
	case h.named.IsValid():
		return h.named, nil
	case launchedOnOneHost():
		return loopback, nil
	}
	networks, err := h.networks()
	if len(networks) == 0 {
		return loopback, err
	}
	return networks[0].Addr(), nil
}

// launchedOnOneHost reports whether this process belongs to a job that has no other host. Another launcher's
// job of one says nothing, since the program may be joining several of those by the id.
func launchedOnOneHost() bool {
	get := func(name string) string { return strings.TrimSpace(os.Getenv(name)) }
	if host, _, err := net.SplitHostPort(get(config.EnvRendezvous)); err == nil {
		return host == "localhost" || net.ParseIP(host).IsLoopback()
	}
	for _, names := range [][2]string{
		{"WORLD_SIZE", "LOCAL_WORLD_SIZE"}, {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"}, {"PMI_SIZE", "MPI_LOCALNRANKS"},
	} {
		if size := get(names[0]); size != "" {
			return size != "1" && size == get(names[1])
		}
	}
	return false
}

// JoinID is Join for the holders of an id from NewID. It ignores o.Rendezvous and o.Token.
func JoinID(ctx context.Context, o Options, id [128]byte) (Group, error) {
	g, err := joinID(ctx, o, id)
	if err != nil {
		return nil, fmt.Errorf("join the job by its unique id as rank %d of %d: %w", o.Rank, o.Size, rlimit.Explain(err))
	}
	return g, nil
}

func joinID(ctx context.Context, o Options, id [128]byte) (Group, error) {
	v, err := parseID(id)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errs.ErrOutOfRange, err)
	}
	made, _ := idListeners.LoadAndDelete(v)
	listener, _ := made.(*net.TCPListener)
	return v.join(ctx, o, listener)
}

// join runs the rendezvous. listener is nil except in the process that made the id; join closes it.
func (v uniqueID) join(ctx context.Context, o Options, listener *net.TCPListener) (Group, error) {
	if listener != nil {
		defer func() { _ = listener.Close() }()
	}
	host, err := findLocalHostForID(o.Interface)
	if err := errors.Join(o.checkRank(), err); err != nil {
		return nil, err
	}
	o.Rendezvous, o.Token, o.rootListened = v.address().String(), string(v.Token[:]), true
	switch {
	case o.Rank == 0 && listener == nil:
		return nil, fmt.Errorf("%w: rank 0 must make the id, and an id serves one job", errs.ErrMismatch)
	case o.Rank != 0 && listener != nil:
		return nil, fmt.Errorf("%w: this process made the id, so it must be rank 0", errs.ErrMismatch)
	case o.Size == 1:
		return InProcess(1)[0], nil
	case o.Rank == 0:
		return joinAsRoot(ctx, o, host, listener, protocol.SharedToken(o.Token))
	case v.address().Addr().IsLoopback() && v.Host != hostDigest(host.id):
		return nil, fmt.Errorf("%w: rank 0 is on another host, and listens only on loopback; set %s there", errs.ErrMismatch, config.EnvInterface)
	}
	return joinAsClient(ctx, o, host)
}

// findLocalHostForID is findLocalHost, with NVSHMEM's variable standing in for an interface that is not named.
func findLocalHostForID(iface string) (localHost, error) {
	pattern := strings.TrimSpace(os.Getenv(config.EnvIDInterface))
	if iface != "" || pattern == "" {
		return findLocalHost(iface)
	}
	interfaces, err := net.Interfaces()
	if err != nil {
		return localHost{}, err
	}
	for _, skipped := range []net.Flags{net.FlagLoopback, 0} {
		for _, i := range interfaces {
			if i.Flags&(net.FlagUp|skipped) != net.FlagUp || !selects(pattern, i.Name) {
				continue
			}
			if host, err := findLocalHost(i.Name); err == nil {
				return host, nil
			}
		}
	}
	return localHost{}, fmt.Errorf("%s: %q selects no interface that has an address", config.EnvIDInterface, pattern)
}

// selects reports whether an interface's name matches a pattern of NVSHMEM's: prefixes between commas. A
// leading ^ inverts the list, and then = asks for whole names.
func selects(pattern, name string) bool {
	pattern, inverted := strings.CutPrefix(pattern, "^")
	pattern, whole := strings.CutPrefix(pattern, "=")
	return inverted != slices.ContainsFunc(strings.Split(pattern, ","), func(item string) bool {
		item = strings.TrimSpace(item)
		return item == name || !whole && item != "" && strings.HasPrefix(name, item)
	})
}
