package bootstrap

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/warprail/warprail/internal/sys/rlimit"
)

var loopback = netip.AddrFrom4([4]byte{127, 0, 0, 1})

// localHost describes the host of this process.
type localHost struct {
	id    string     // its HostID
	named netip.Addr // of the interface that the user named, if any
}

// HostID is equal for exactly the processes that share a loopback interface.
func HostID() (string, error) {
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return "", fmt.Errorf("identify this host: %w", rlimit.Explain(err))
	}
	namespace, err := os.Readlink("/proc/self/ns/net")
	if err != nil {
		return "", fmt.Errorf("identify this host: %w", err)
	}
	return string(boot) + namespace, nil
}

// findLocalHost takes the name or address of the interface that the user chose, or "".
func findLocalHost(iface string) (h localHost, err error) {
	h.id, err = HostID()
	if err == nil && iface != "" {
		h.named, err = interfaceAddress(iface)
	}
	return h, err
}

// bindAddress chooses the address of the fabric and the mesh, given the number of hosts in the job and
// this end of the connection to the rendezvous.
func (h localHost) bindAddress(hosts uint64, rendezvous net.Addr) netip.Addr {
	switch {
	case hosts == 1:
		return loopback
	case h.named.IsValid():
		return h.named
	}
	return rendezvous.(*net.TCPAddr).AddrPort().Addr().Unmap()
}

// interfaceAddress takes one of this host's addresses, or the name of an interface. Of an
// interface's addresses it prefers IPv4, and passes over link-local ones.
func interfaceAddress(name string) (netip.Addr, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return netip.Addr{}, err
	}
	literal, _ := netip.ParseAddr(name)
	var best netip.Addr
	var choices []string
	for _, iface := range interfaces {
		addrs, err := iface.Addrs()
		if err != nil {
			return netip.Addr{}, err
		}
		for _, a := range addrs {
			prefix, err := netip.ParsePrefix(a.String())
			ip := prefix.Addr()
			switch {
			case err != nil:
			case ip == literal.WithZone("").Unmap():
				return literal.Unmap(), nil
			case !ip.IsLinkLocalUnicast():
				choices = append(choices, fmt.Sprintf("%s=%s", iface.Name, ip))
				if iface.Name == name && (!best.IsValid() || (ip.Is4() && !best.Is4())) {
					best = ip
				}
			}
		}
	}
	if !best.IsValid() {
		return best, fmt.Errorf("interface %q has no address on this host, which has %v", name, choices)
	}
	return best, nil
}

// networks lists the addresses at which other hosts might reach this one, the likeliest first: the
// named one alone, or else IPv4 before IPv6, and the default route's interface before the others.
// The bridges of containers and virtual machines come last, as they seldom lead off the host.
// The host's name is no guide, since it often stands for a loopback address.
func (h localHost) networks() ([]netip.Prefix, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	routes, _ := os.ReadFile("/proc/net/route") // only a preference
	var byPreference [8][]netip.Prefix
	for _, iface := range interfaces {
		addrs, err := iface.Addrs()
		if err != nil {
			return nil, err
		}
		for _, a := range addrs {
			prefix, err := netip.ParsePrefix(a.String())
			ip, preference := prefix.Addr(), 0
			if err == nil && ip == h.named {
				return []netip.Prefix{prefix}, nil
			}
			if !ip.Is4() {
				preference = 2
			}
			if !strings.Contains(string(routes), "\n"+iface.Name+"\t00000000\t") {
				preference++
			}
			if selects("docker,br-,virbr,cni,podman", iface.Name) {
				preference += 4
			}
			if ip.IsGlobalUnicast() && iface.Flags&net.FlagRunning != 0 {
				byPreference[preference] = append(byPreference[preference], prefix)
			}
		}
	}
	return slices.Concat(byPreference[:]...), nil
}

// A packed network is an address in IPv6 form, and the length of its prefix.
const (
	networkBytes = 17
	maxNetworks  = 14
)

func packNetworks(networks []netip.Prefix) (b []byte) {
	for _, n := range networks[:min(len(networks), maxNetworks)] {
		ip := n.Addr().As16()
		b = append(append(b, ip[:]...), byte(n.Bits()))
	}
	return b
}

func unpackNetworks(b []byte) (networks []netip.Prefix) {
	for ; len(b) >= networkBytes; b = b[networkBytes:] {
		networks = append(networks, netip.PrefixFrom(netip.AddrFrom16([16]byte(b)).Unmap(), int(b[16])))
	}
	return networks
}
