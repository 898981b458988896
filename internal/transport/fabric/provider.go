//go:build !nofabric

package fabric

/*
#include <netinet/in.h>
#include "library.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/rlimit"
	"github.com/warprail/warprail/internal/transport"
)

// maxDepth caps the operations in flight in each direction, and with that the completion queue.
const maxDepth = 1024

// mrModes are the registration rules that this package can follow.
const mrModes = C.FI_MR_LOCAL | C.FI_MR_VIRT_ADDR | C.FI_MR_ALLOCATED | C.FI_MR_PROV_KEY | C.FI_MR_ENDPOINT

// provider says how to find what a user calls by one name.
type provider struct {
	name     string
	stacks   []string // libfabric's names for it, best first
	fabric   string   // the fabric's name, where one provider has several
	mrMode   C.int
	bindsIP  bool   // it listens on a TCP port
	software bool   // as in transport.Info
	nic      bool   // hardware moves the bytes: it locks memory, and may reach a GPU's
	needs    string // what the host must have, for errors
}

var providers = []provider{
	{name: "tcp", stacks: []string{"tcp", "net", "tcp;ofi_rxm"}, mrMode: mrModes, bindsIP: true, software: true,
		needs: "an interface with that address"},
	// Given virtual addresses, shm writes straight into the peer's process: with no check of the
	// key, also after the peer has closed, and more slowly when the write is small.
	{name: "shm", stacks: []string{"shm"}, mrMode: mrModes &^ C.FI_MR_VIRT_ADDR, software: true,
		needs: "16 MiB free in /dev/shm for each core"},
	{name: "verbs", stacks: []string{"verbs;ofi_rxm"}, mrMode: mrModes, nic: true,
		needs: "an InfiniBand or RoCE port that is up and has an IP address, and its rdma-core driver"},
	{name: "efa", stacks: []string{"efa"}, fabric: "efa", mrMode: mrModes, nic: true, software: true,
		needs: "an AWS Elastic Fabric Adapter and its rdma-core driver"},
	{name: "efa-direct", stacks: []string{"efa"}, fabric: "efa-direct", mrMode: mrModes, nic: true,
		needs: "libfabric 2.1 or later and an AWS Elastic Fabric Adapter that does RDMA writes"},
}

// queries lists the queries to try, best first. Only a NIC is asked about GPU memory: shm claims
// FI_HMEM even without CUDA, and serves it with copies.
func (p *provider) queries(cfg Config) []query {
	caps, modes := []C.uint64_t{0}, []C.uint64_t{0}
	if p.nic {
		caps = []C.uint64_t{C.FI_HMEM, 0}
	}
	// With FI_RX_CQ_DATA each notice uses up a receive. A NIC that has no unsolicited writes insists on it.
	switch {
	case p.isEFADirect() && cfg.allowsUnsolicited():
		modes = []C.uint64_t{0, C.FI_RX_CQ_DATA}
	case p.isEFADirect():
		modes = []C.uint64_t{C.FI_RX_CQ_DATA}
	}
	var all []query
	for _, c := range caps {
		for _, mode := range modes {
			all = append(all, query{c, mode})
		}
	}
	return all
}

// recvDepth is how many receives an endpoint takes.
func (p *provider) recvDepth(info *C.struct_fi_info) int {
	if p.isEFADirect() {
		return int(min(info.rx_attr.size, efaDirectReceives))
	}
	return int(min(info.rx_attr.size, maxDepth))
}

// offers is what libfabric has for a Config, one entry for each NIC, best first.
type offers struct {
	provider *provider
	list     *C.struct_fi_info // owns the entries
	entries  []*C.struct_fi_info
}

func (o *offers) free() { C.wr_freeinfo(o.list) }

// find returns what libfabric offers for cfg, narrowed to its device if it names one.
func find(cfg Config) (*offers, error) {
	o, err := findAll(cfg, false)
	device := strings.TrimSpace(cfg.Device)
	if device == "" || err == nil && o.keep(device) {
		return o, err
	}
	if err == nil {
		o.free()
	}
	o, err = findAll(cfg, true)
	if err != nil {
		return nil, fmt.Errorf("device %s: %w", device, err)
	}
	if o.keep(device) {
		return o, nil
	}
	defer o.free()
	names := make([]string, len(o.entries))
	for i, info := range o.entries {
		names[i] = deviceName(info)
	}
	return nil, fmt.Errorf("%w: libfabric finds no %s device named %q; use one of %s, or check that its port is up and has an address",
		errs.ErrNotSupported, o.provider.name, device, strings.Join(names, ", "))
}

// index finds the named device's entry, or gives -1.
func (o *offers) index(device string) int {
	return slices.IndexFunc(o.entries, func(info *C.struct_fi_info) bool {
		return strings.EqualFold(deviceName(info), device) || strings.EqualFold(C.GoString(info.domain_attr.name), device)
	})
}

// keep drops every entry but the named device's, if there is one.
func (o *offers) keep(device string) bool {
	i := o.index(device)
	if i >= 0 {
		o.entries = o.entries[i : i+1]
	}
	return i >= 0
}

// deviceName is what the system calls the NIC. EFA adds the endpoint type to make its domain's name.
func deviceName(info *C.struct_fi_info) string {
	name := C.GoString(info.domain_attr.name)
	if info.addr_format == C.FI_ADDR_EFA {
		return strings.TrimSuffix(name, "-rdm")
	}
	return name
}

// findAll lists the provider's NICs. For tcp that is the one with cfg.Address, unless anywhere is set.
func findAll(cfg Config, anywhere bool) (o *offers, err error) {
	i := slices.IndexFunc(providers, func(p provider) bool { return p.name == cfg.Provider })
	if i < 0 {
		return nil, fmt.Errorf("unknown libfabric provider %q: use %s", cfg.Provider, strings.Join(Providers(), ", "))
	}
	p := &providers[i]
	version, err := Version()
	if err != nil {
		return nil, err
	}
	device := strings.TrimSpace(cfg.Device)
	address, source, where := cfg.Address.Unmap(), "", ""
	if !address.IsValid() || address.IsUnspecified() {
		address = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	}
	if p.bindsIP && !anywhere {
		source = address.String()
		where = " at " + source
	}
	for _, stack := range p.stacks {
		for _, q := range p.queries(cfg) {
			var list *C.struct_fi_info
			keepingSignals(func() { list, err = getinfo(stack, p.fabric, source, p.mrMode, q) })
			if errors.Is(err, errs.ErrNotSupported) {
				continue
			} else if err != nil {
				return nil, rlimit.Diagnose(err)
			}
			o = &offers{provider: p, list: list}
			o.choose(stack, address, source != "")
			// A NIC that cannot reach a GPU is missing from the first answer, and may be in the next.
			if len(o.entries) > 0 && (q.caps == 0 || device == "" || o.index(device) >= 0) {
				return o, nil
			}
			o.free()
		}
	}
	err = fmt.Errorf("%w: libfabric %s finds no %s device%s; it needs %s", errs.ErrNotSupported, version, p.name, where, p.needs)
	if filter := os.Getenv("FI_PROVIDER"); filter != "" {
		err = fmt.Errorf("%w, and FI_PROVIDER=%s must allow it", err, filter)
	}
	return nil, rlimit.Diagnose(err)
}

// choose fills entries from the list: one for each NIC of the named stack, those that have address
// first, then those of its IP version. With only, it takes just those that have address.
func (o *offers) choose(stack string, address netip.Addr, only bool) {
	var others, otherFamily []*C.struct_fi_info
	for info := o.list; info != nil; info = info.next {
		switch {
		case C.GoString(info.fabric_attr.prov_name) != stack:
		case o.provider.fabric != "" && C.GoString(info.fabric_attr.name) != o.provider.fabric: // old libraries ignore the hint
		case sourceIP(info) == address.WithZone(""):
			o.entries = append(o.entries, info)
		case only:
		case sourceIP(info).Is6() != address.Is6():
			otherFamily = append(otherFamily, info)
		default:
			others = append(others, info)
		}
	}
	seen := map[string]bool{}
	o.entries = slices.DeleteFunc(slices.Concat(o.entries, others, otherFamily), func(info *C.struct_fi_info) bool {
		name := C.GoString(info.domain_attr.name)
		repeated := seen[name]
		seen[name] = true
		return repeated
	})
}

// sourceIP is the address that info would bind, or zero if that is no IP address.
func sourceIP(info *C.struct_fi_info) netip.Addr {
	if info.src_addr == nil || !isSockaddr(info) {
		return netip.Addr{}
	}
	switch (*C.struct_sockaddr)(info.src_addr).sa_family {
	case C.AF_INET:
		return netip.AddrFrom4(*(*[4]byte)(unsafe.Pointer(&(*C.struct_sockaddr_in)(info.src_addr).sin_addr)))
	case C.AF_INET6:
		return netip.AddrFrom16(*(*[16]byte)(unsafe.Pointer(&(*C.struct_sockaddr_in6)(info.src_addr).sin6_addr)))
	}
	return netip.Addr{}
}

func isSockaddr(info *C.struct_fi_info) bool {
	return info.addr_format == C.FI_SOCKADDR || info.addr_format == C.FI_SOCKADDR_IN || info.addr_format == C.FI_SOCKADDR_IN6
}

func (p *provider) describe(info *C.struct_fi_info) transport.Info {
	longest := min(uint64(info.ep_attr.max_msg_size), math.MaxInt64)
	return transport.Info{
		Transport:   "fabric:" + p.name,
		Provider:    C.GoString(info.fabric_attr.prov_name),
		Device:      deviceName(info),
		MaxTransfer: longest,
		MaxSend:     longest,
		RecvDepth:   p.recvDepth(info),
		Software:    p.software,
	}
}

// Devices describes each NIC that cfg could use, starting with the one that Open takes. It opens
// nothing, so an endpoint may turn out to have lower limits.
func Devices(cfg Config) ([]transport.Info, error) {
	o, err := find(cfg)
	if err != nil {
		return nil, err
	}
	defer o.free()
	devices := make([]transport.Info, len(o.entries))
	for i, info := range o.entries {
		devices[i] = o.provider.describe(info)
	}
	return devices, nil
}
