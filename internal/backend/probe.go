package backend

import (
	"github.com/warprail/warprail/internal/fabric"
)

// Status says whether one transport can be used on this host.
type Status struct {
	Transport   string   `json:"transport"` // as Parse reads it
	Available   bool     `json:"available"`
	Reason      string   `json:"reason,omitempty"`       // why not
	Provider    string   `json:"provider,omitempty"`     // libfabric's name for it
	Libfabric   string   `json:"libfabric,omitempty"`    // the library's version
	Devices     []string `json:"devices,omitempty"`      // NICs or domains, the default first; loopback for TCP
	MaxTransfer uint64   `json:"max_transfer,omitempty"` // the longest write or read, in bytes
	MaxSend     uint64   `json:"max_send,omitempty"`     // the longest send, in bytes
	RecvDepth   int      `json:"recv_depth,omitempty"`   // receives that may be posted at once
}

// Probe tries every transport. It listens on loopback only.
func Probe() []Status {
	var all []Status
	for _, provider := range fabric.Providers() {
		status := Status{Transport: Spec{Fabric, provider}.String()}
		if err := status.probe(provider); err != nil {
			status.Reason = err.Error()
		} else {
			status.Available = true
		}
		all = append(all, status)
	}
	for _, backend := range []string{IPC, Verbs} {
		all = append(all, Status{Transport: backend, Reason: absent(backend).Error()})
	}
	return all
}

func (s *Status) probe(provider string) (err error) {
	if s.Libfabric, err = fabric.Version(); err != nil {
		return err
	}
	cfg := fabric.Config{Provider: provider}
	devices, err := fabric.Devices(cfg)
	if err != nil {
		return err
	}
	for _, device := range devices {
		s.Devices = append(s.Devices, device.Device)
	}
	info := devices[0]
	if provider != "verbs" { // its endpoint would listen on the NIC's address
		endpoint, err := fabric.Open(cfg)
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
