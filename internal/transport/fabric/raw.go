//go:build !nofabric

package fabric

// #include "endpoint.h"
import "C"

import (
	"errors"
	"unsafe"

	"github.com/warprail/warprail/internal/transport"
)

// Raw holds the libfabric objects behind an endpoint, its one peer and one of its memory regions,
// for C code that calls libfabric itself. They are valid until the endpoint or the region is closed.
type Raw struct {
	Endpoint unsafe.Pointer // struct fid_ep
	Queue    unsafe.Pointer // struct fid_cq, in FI_CQ_FORMAT_DATA
	Contexts unsafe.Pointer // an array of TransmitDepth+ReceiveDepth struct fi_context2
	Peer     uint64         // fi_addr_t

	TransmitDepth, ReceiveDepth int  // how many operations of each direction may be in flight
	ImmediateUsesReceive        bool // a write with immediate data uses up a posted receive

	Start, Descriptor     uintptr // the region's address, and its fi_mr_desc
	InjectSend, InjectRMA uint64  // the longest send and write that may be injected from the region
}

var errNoRawAccess = errors.New("raw access needs a libfabric endpoint with one peer, and an open region of it")

// Unwrap returns the libfabric objects of an endpoint from Open that has exactly one peer.
// Nothing may be in flight on the endpoint, and Post and Poll must not run while they are in use.
func Unwrap(e transport.Endpoint, local transport.Region) (Raw, error) {
	ep, _ := e.(*endpoint)
	if ep == nil || local == nil || len(ep.peers) != 1 {
		return Raw{}, errNoRawAccess
	}
	r, err := ep.memory.regions.Local(local)
	if err != nil {
		return Raw{}, errNoRawAccess
	}
	return Raw{
		Endpoint:             unsafe.Pointer(ep.c.ep),
		Queue:                unsafe.Pointer(ep.c.cq),
		Contexts:             unsafe.Pointer(ep.c.contexts),
		Peer:                 uint64(ep.peers[0].address),
		TransmitDepth:        len(ep.slots.freeTx),
		ReceiveDepth:         len(ep.slots.freeRx),
		ImmediateUsesReceive: ep.immediateUsesReceive(),
		Start:                r.Handle.start,
		Descriptor:           uintptr(r.Handle.descriptor),
		InjectSend:           r.Handle.injectSend,
		InjectRMA:            r.Handle.injectRMA,
	}, nil
}
