package backend

import (
	"net/netip"

	"github.com/warprail/warprail/internal/transport/fabric"
)

// Status says whether one transport can be used on this host.
type Status struct {
	Transport   string   `json:"transport"` // as Parse reads it
	Available   bool     `json:"available"`
	Reason      string   `json:"reason,omitempty"`       // why not
	Provider    string   `json:"provider,omitempty"`     // what implements it
	Libfabric   string   `json:"libfabric,omitempty"`    // the library's version
	Devices     []string `json:"devices,omitempty"`      // NICs or domains, the default first; loopback for TCP
	MaxTransfer uint64   `json:"max_transfer,omitempty"` // the longest write or read, in bytes
	MaxSend     uint64   `json:"max_send,omitempty"`     // the longest send, in bytes
	RecvDepth   int      `json:"recv_depth,omitempty"`   // receives that may be posted at once
}

// Probe tries every transport. It listens on loopback only.
func Probe() []Status {
	var specs []Spec
	for _, b := range registry {
		for _, provider := range b.providers {
			specs = append(specs, Spec{b.name, provider})
		}
		if b.providers == nil {
			specs = append(specs, Spec{Backend: b.name})
		}
	}
	var all []Status
	for _, spec := range append(specs, Spec{Backend: IPC}) {
		status := Status{Transport: spec.String()}
		if err := status.probe(spec); err != nil {
			status.Reason = err.Error()
		} else {
			status.Available = true
		}
		all = append(all, status)
	}
	return all
}

func (s *Status) probe(spec Spec) (err error) {
	switch spec.Backend {
	case IPC: // it needs no library and no device
		return nil
	case Fabric:
		s.Libfabric, err = fabric.Version()
		if err != nil {
			return err
		}
	}
	devices, err := thisHost{}.devices(spec, netip.Addr{})
	if err != nil {
		return err
	}
	for _, device := range devices {
		s.Devices = append(s.Devices, device.Device)
	}
	info := devices[0]
	if spec != (Spec{Fabric, "verbs"}) { // its endpoint would listen on the NIC's address
		endpoint, err := thisHost{}.open(spec, netip.Addr{}, "")
		if err != nil {
			return err
		}
		info = endpoint.Info()
		if err := endpoint.Close(); err != nil {
			return err
		}
	}
	s.Provider, s.MaxTransfer, s.MaxSend, s.RecvDepth = info.Provider, info.MaxTransfer, info.MaxSend, info.RecvDepth
	return nil
}
