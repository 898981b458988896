//go:build !noverbs

package verbs

/*
#include <stdlib.h>
#include "shim.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/config"
	"github.com/warprail/warprail/internal/errs"
	"github.com/warprail/warprail/internal/sys/memlock"
	"github.com/warprail/warprail/internal/transport"
)

const (
	amazon      = 0x1d0f  // PCI vendor
	mellanox    = 0x02c9  // IEEE OUI, which ConnectX gives as its vendor
	maxFragment = 1 << 30 // bytes in one work request
)

// port is a usable port, with its device open.
type port struct {
	c         *C.struct_vb_endpoint
	number    int
	settings  config.NIC
	gidIndex  int
	pkeyIndex int
	global    bool // every packet needs a routing header
	self      address
	info      transport.Info

	maxSends    int // how deep a send queue can be
	maxCQ       int
	noticeDepth int // how many receives await the peers' WriteImm
	efa         C.struct_vb_efa_attr

	// scattersToCQE, if not nil, is why the CPU may be the one to copy a short message into its receive buffer.
	scattersToCQE error
}

// isSRD reports whether the port is an EFA, which uses SRD. Any other uses RC.
func (p *port) isSRD() bool { return p.c.srd != 0 }

// receiveDepth is how many receives the queue pairs of a role share.
func (p *port) receiveDepth(role qpRole) int {
	if role == sendRole {
		return p.info.RecvDepth
	}
	return p.noticeDepth
}

// setReceiveDepths takes the device's limit on one receive queue, and leaves half of the completion queue to sends.
func (p *port) setReceiveDepths(limit int) {
	limit = min(limit, p.maxCQ/4)
	p.info.RecvDepth, p.noticeDepth = min(maxRecvDepth, limit), min(maxNoticeDepth, limit)
}

// handle is c as the data path takes it: an integer, which spares each call cgo's pointer check.
func (p *port) handle() C.uintptr_t { return C.uintptr_t(uintptr(unsafe.Pointer(p.c))) }

func (p *port) close() error {
	defer C.free(unsafe.Pointer(p.c))
	return check("close the device", C.vb_close(p.c))
}

// Devices describes every usable port that cfg allows, the default first.
// If there is none, the error matches errs.ErrNotSupported and gives each port's reason.
func Devices(cfg Config) (all []transport.Info, err error) {
	var closing error
	err = scan(cfg, func(p *port) bool {
		all, closing = append(all, p.info), errors.Join(closing, p.close())
		return true
	})
	return all, errors.Join(err, closing)
}

// scan calls use with each usable port that cfg allows, until use returns false. use must close the port,
// or keep it. scan fails if there is none.
func scan(cfg Config, use func(*port) bool) error {
	name, only, err := parseDevice(cfg.Device)
	if err != nil {
		return err
	}
	settings, err := config.LoadNIC(cfg.NIC)
	if err != nil {
		return err
	}
	lib, err := loadVerbs()
	if err != nil {
		return err
	}
	var list **C.struct_ibv_device
	var count C.int
	switch rc := C.vb_list(lib, &list, &count); unix.Errno(rc) {
	case 0:
		defer C.vb_free_list(lib, list)
	case unix.ENOSYS: // a kernel without RDMA
		count = 0
	default:
		return fmt.Errorf("%w: %w", errs.ErrNotSupported, check("ibv_get_device_list", rc))
	}

	var names []string
	var reasons error
	found := false
	for _, device := range unsafe.Slice(list, count) {
		own := C.GoString(&device.name[0])
		names = append(names, own)
		if name != "" && name != own {
			continue
		}
		for number, last := max(only, 1), 1; number <= max(last, only) && (only == 0 || number == only); number++ {
			p := &port{c: (*C.struct_vb_endpoint)(C.calloc(1, C.sizeof_struct_vb_endpoint)), number: number, settings: settings}
			p.c.lib = lib
			last, err = p.examine(device, cfg.Unordered)
			if err != nil {
				reasons = errors.Join(reasons, fmt.Errorf("%s port %d: %w", own, number, err), p.close())
				continue
			}
			found = true
			if !use(p) {
				return nil
			}
		}
	}
	switch {
	case found:
		return nil
	case reasons != nil:
		return fmt.Errorf("%w: %w", errs.ErrNotSupported, reasons)
	case len(names) > 0:
		return fmt.Errorf("%w: there is no RDMA device %q; use one of %s", errs.ErrNotSupported, name, strings.Join(names, ", "))
	}
	return fmt.Errorf("%w: this host has no RDMA device; load the NIC's driver and ib_uverbs, install "+
		"ibverbs-providers, and give a container /dev/infiniband", errs.ErrNotSupported)
}

// parseDevice splits "name:port". A missing port is zero.
func parseDevice(text string) (name string, port int, err error) {
	name, number, found := strings.Cut(text, ":")
	name = strings.TrimSpace(name)
	if !found {
		return name, 0, nil
	}
	n, err := strconv.ParseUint(strings.TrimSpace(number), 10, 8)
	if err != nil || n == 0 || name == "" {
		return "", 0, fmt.Errorf("device %.80q: want a name, or a name and a port from 1, such as mlx5_0:1", text)
	}
	return name, int(n), nil
}

// examine opens the device and fills in p, or says why the port cannot be used.
// It also returns how many ports the device has.
func (p *port) examine(device *C.struct_ibv_device, unordered bool) (ports int, err error) {
	var attr C.struct_ibv_device_attr
	if err := check("ibv_open_device", C.vb_open(p.c, device, &attr)); err != nil {
		return 0, fmt.Errorf("%w; this user must be able to read and write /dev/infiniband", memlock.Explain(err, queueMemory))
	}
	ports = int(attr.phys_port_cnt)
	if p.number > ports {
		return ports, fmt.Errorf("there is no such port; use one from 1 to %d", ports)
	}
	var state C.struct_ibv_port_attr
	if err := check("ibv_query_port", C.vb_query_port(p.c, C.int(p.number), &state)); err != nil {
		return ports, err
	}
	switch state.state {
	case C.IBV_PORT_ACTIVE, C.IBV_PORT_ACTIVE_DEFER:
	case C.IBV_PORT_INIT, C.IBV_PORT_ARMED:
		return ports, errors.New("the port has a link but is not active; start a subnet manager, such as opensm")
	default:
		return ports, errors.New("the port is down; check its cable, and bring up the interface that `rdma link` shows for it")
	}

	p.global = state.link_layer == C.IBV_LINK_LAYER_ETHERNET || state.flags&C.IBV_QPF_GRH_REQUIRED != 0
	p.maxSends, p.maxCQ = int(attr.max_qp_wr), int(attr.max_cqe)
	p.self = address{
		LID:        uint16(state.lid),
		MTU:        uint8(min(max(state.active_mtu, 1), maxMTU)),
		MaxMessage: uint32(min(state.max_msg_sz, maxFragment)),
		ReadDepth:  uint8(min(max(min(attr.max_qp_rd_atom, attr.max_qp_init_rd_atom), 1), math.MaxUint8)),
	}
	p.info = transport.Info{
		Transport:   "verbs",
		Device:      C.GoString(&device.name[0]),
		MaxTransfer: math.MaxInt64,
		MaxSend:     uint64(p.self.MaxMessage),
	}
	if p.number > 1 {
		p.info.Device += ":" + strconv.Itoa(p.number)
	}
	service := "RC"
	switch {
	case attr.vendor_id == amazon:
		service, err = "SRD", p.examineEFA()
	case device.transport_type != C.IBV_TRANSPORT_IB:
		err = errors.New("it is not InfiniBand, RoCE or EFA; for iWARP use fabric:verbs")
	case attr.max_srq < C.int(qpRoles):
		err = errors.New("it has no shared receive queues; use fabric:verbs")
	default:
		p.info.Ordered = !unordered && p.settings.QueuePairs == 1
		p.setReceiveDepths(int(attr.max_srq_wr))
		if attr.vendor_id == mellanox {
			p.examineConnectX(device)
		}
		p.pkeyIndex, err = p.findPartition(int(state.pkey_tbl_len))
	}
	if err != nil {
		return ports, err
	}

	table := p.gidTable(int(state.gid_tbl_len))
	index, reason, err := chooseGID(table, &p.settings)
	if err != nil {
		return ports, err
	}
	p.gidIndex = index
	g := table[p.gidIndex]
	p.self.GID, p.self.Network = g.value, g.network
	p.info.Provider = fmt.Sprintf("%s on %s, GID %d (%s): %s", service, g.network, p.gidIndex, g.ip(), reason)
	return ports, nil
}

// examineConnectX turns off scatter to CQE. With it, mlx5 delivers a message of up to 32 bytes in its completion,
// and the CPU copies that to the receive buffer, which crashes on GPU memory.
func (p *port) examineConnectX(device *C.struct_ibv_device) {
	lib, err := loadMLX5()
	if err != nil {
		p.scattersToCQE = err
	} else if C.vb_is_mlx5(lib, device) != 0 {
		p.c.mlx5 = lib
	}
}

// findPartition returns the index of the partition key that the settings ask for, in a table of that length.
func (p *port) findPartition(length int) (int, error) {
	const partition = config.FullMember - 1 // the bits of a key that name its partition
	want := p.settings.PartitionKey
	if want == 0 {
		return 0, nil
	}
	var entries []string
	for index := range length {
		var key C.uint16_t
		if err := check("ibv_query_pkey", C.vb_query_pkey(p.c, C.int(p.number), C.int(index), &key)); err != nil {
			return 0, err
		}
		switch {
		case key&partition == 0: // unused
		case want == index, want == int(key) && want >= config.FullMember:
			return index, nil
		default:
			entries = append(entries, fmt.Sprintf("%d (%#x)", index, key))
		}
	}
	return 0, fmt.Errorf("it has no partition key %d (%#x), which %s asks for; set %s to one of its own: %s",
		want, want, p.settings.Origin(config.EnvPartitionKey), config.EnvPartitionKey, strings.Join(entries, ", "))
}

func (p *port) examineEFA() error {
	lib, err := loadEFA()
	if err != nil {
		return err
	}
	p.c.efa = lib
	var attr C.struct_vb_efa_attr
	if err := check("efadv_query_device", C.vb_query_efa(p.c, &attr)); err != nil {
		return err
	}
	const both = C.VB_EFA_READ | C.VB_EFA_WRITE
	if attr.device_caps&both != both || attr.max_rdma_size == 0 {
		return errors.New("this EFA offers no RDMA write and read, which need rdma-core 46 and a recent " +
			"instance type; use fabric:efa, which emulates them")
	}
	p.c.srd, p.global, p.efa = 1, true, attr
	p.maxSends = int(attr.max_sq_wr)
	p.self.MaxMessage = uint32(min(attr.max_rdma_size, maxFragment))
	p.setReceiveDepths(int(attr.max_rq_wr))
	p.settings.TrafficClass, p.settings.ServiceLevel, p.settings.QueuePairs = 0, 0, 1 // SRD chooses its own paths
	return nil
}

func (p *port) gidTable(length int) []gid {
	table := make([]gid, min(length, 256)) // an address handle has 8 bits for the index
	for i := range table {
		var entry C.struct_ibv_gid_entry
		g := &table[i]
		if rc := C.vb_query_gid(p.c, C.int(p.number), C.int(i), &entry); rc != 0 {
			if unix.Errno(rc) != unix.ENODATA {
				g.err = unix.Errno(rc)
			}
			continue
		}
		g.value = entry.gid
		switch {
		case p.isSRD():
			g.network = efa
		case entry.gid_type == C.IBV_GID_TYPE_ROCE_V2:
			g.network = roceV2
		case entry.gid_type == C.IBV_GID_TYPE_ROCE_V1:
			g.network = roceV1
		default:
			g.network = infiniBand
		}
	}
	return table
}
