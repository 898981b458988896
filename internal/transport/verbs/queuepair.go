//go:build !noverbs

package verbs

// #include "shim.h"
import "C"

import (
	"errors"
	"math/rand/v2"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warprail/warprail/internal/sys/memlock"
)

const (
	forever    = 7  // as rnr_retry: a Send waits for its Recv
	retryCount = 6  // 7 would be for ever on Soft-RoCE
	rnrPause   = 12 // 0.64 ms
)

type queuePair struct {
	qp     *C.struct_ibv_qp
	sender unsafe.Pointer
	depth  int    // of its send queue
	inline uint64 // the longest inline request
}

// route is what an address handle leads to. All the endpoints of one port share it.
type route struct {
	gid [16]byte
	lid uint16
}

func (e *endpoint) pathTo(r *remote) (attr C.struct_ibv_ah_attr) {
	attr.port_num, attr.dlid = C.uint8_t(e.number), C.uint16_t(r.LID)
	if e.global || [8]byte(r.GID[:]) != [8]byte(e.self.GID[:]) { // another subnet
		attr.is_global = 1
		attr.grh.dgid, attr.grh.sgid_index, attr.grh.hop_limit = r.GID, C.uint8_t(e.gidIndex), 255
	}
	return attr
}

func (e *endpoint) findHandle(r *remote) error {
	key := route{r.GID, r.LID}
	if r.ah = e.handles[key]; r.ah != nil {
		return nil
	}
	var ah *C.struct_ibv_ah
	attr := e.pathTo(r)
	if err := check("ibv_create_ah", C.vb_create_ah(e.c, &attr, &ah)); err != nil {
		return err
	}
	r.ah, e.handles[key] = ah, ah
	return nil
}

func (e *endpoint) createPair(kind C.int, srq *C.struct_ibv_srq, sends, receives, inline int) (queuePair, error) {
	var qp *C.struct_ibv_qp
	var sender unsafe.Pointer
	size := C.struct_ibv_qp_cap{
		max_send_wr: C.uint32_t(sends), max_send_sge: 1, max_inline_data: C.uint32_t(inline),
		max_recv_wr: C.uint32_t(receives), max_recv_sge: C.uint32_t(min(receives, 1)),
	}
	err := check("ibv_create_qp", C.vb_create_qp(e.c, kind, srq, &size, &qp, &sender))
	if errors.Is(err, unix.EINVAL) && inline > 0 { // trying is the only way to learn a NIC's inline size
		return e.createPair(kind, srq, sends, receives, inline/2&^15)
	}
	if err != nil {
		return queuePair{}, err
	}
	e.pairs = append(e.pairs, qp)
	return queuePair{qp, sender, sends, uint64(inline)}, nil
}

// move takes a queue pair to a state, with the attributes that mask names.
func (e *endpoint) move(qp *C.struct_ibv_qp, state C.enum_ibv_qp_state, attr *C.struct_ibv_qp_attr, mask C.int) error {
	attr.qp_state = uint32(state)
	return check("ibv_modify_qp", C.vb_modify_qp(e.c, qp, attr, C.IBV_QP_STATE|mask))
}

// startDatagrams makes a UD or SRD queue pair ready.
func (e *endpoint) startDatagrams(qp *C.struct_ibv_qp, extra C.int) error {
	attr := C.struct_ibv_qp_attr{port_num: C.uint8_t(e.number), qkey: C.uint32_t(e.self.QKey), rnr_retry: forever}
	if err := e.move(qp, C.IBV_QPS_INIT, &attr, C.IBV_QP_PKEY_INDEX|C.IBV_QP_PORT|C.IBV_QP_QKEY); err != nil {
		return err
	}
	if err := e.move(qp, C.IBV_QPS_RTR, &attr, 0); err != nil {
		return err
	}
	return e.move(qp, C.IBV_QPS_RTS, &attr, C.IBV_QP_SQ_PSN|extra)
}

func (e *endpoint) startSRD() (err error) {
	var extra C.int // without the capability, EFA tries for ever anyway
	if e.efa.device_caps&C.VB_EFA_RNR_RETRY != 0 {
		extra = C.IBV_QP_RNR_RETRY
	}
	inline := [lanes]int{messages: int(e.efa.inline_buf_size)} // most EFAs cannot inline a write
	for i := range lanes {
		if e.srd[i], err = e.createPair(C.IBV_QPT_DRIVER, nil, slotPieces*len(e.slots), e.info.RecvDepth, inline[i]); err != nil {
			return err
		}
		if err := e.startDatagrams(e.srd[i].qp, extra); err != nil {
			return err
		}
		e.self.QPN[i] = uint32(e.srd[i].qp.qp_num)
	}
	return nil
}

func (e *endpoint) startRC() error {
	for i := range lanes {
		var srq *C.struct_ibv_srq
		if err := check("ibv_create_srq", C.vb_create_srq(e.c, C.int(e.info.RecvDepth), &srq)); err != nil {
			return err
		}
		e.shared[i] = srq
	}
	return e.startGreeter()
}

// createRC makes this side of a link.
func (e *endpoint) createRC(l *link) (err error) {
	if l.queuePair, err = e.createPair(C.IBV_QPT_RC, e.shared[l.lane], min(linkDepth, e.maxSends), 0, inlineSize); err != nil {
		return memlock.Explain(err, e.locked+queueMemory)
	}
	l.psn = rand.Uint32N(max24 + 1)
	attr := C.struct_ibv_qp_attr{port_num: C.uint8_t(e.number), qp_access_flags: C.IBV_ACCESS_REMOTE_WRITE | C.IBV_ACCESS_REMOTE_READ}
	return e.move(l.qp, C.IBV_QPS_INIT, &attr, C.IBV_QP_PKEY_INDEX|C.IBV_QP_PORT|C.IBV_QP_ACCESS_FLAGS)
}

// joinRC points a link at the peer's side. Both take the smaller MTU and read depth, so they agree.
func (e *endpoint) joinRC(l *link, qpn, psn uint32) error {
	depth := C.uint8_t(min(e.self.ReadDepth, l.remote.ReadDepth))
	attr := C.struct_ibv_qp_attr{
		ah_attr: e.pathTo(l.remote), path_mtu: uint32(min(e.self.MTU, l.remote.MTU)),
		dest_qp_num: C.uint32_t(qpn), rq_psn: C.uint32_t(psn), sq_psn: C.uint32_t(l.psn),
		max_dest_rd_atomic: depth, max_rd_atomic: depth,
		min_rnr_timer: rnrPause, rnr_retry: forever, retry_cnt: retryCount, timeout: C.uint8_t(e.ackTimeout),
	}
	if err := e.move(l.qp, C.IBV_QPS_RTR, &attr, C.IBV_QP_AV|C.IBV_QP_PATH_MTU|C.IBV_QP_DEST_QPN|
		C.IBV_QP_RQ_PSN|C.IBV_QP_MAX_DEST_RD_ATOMIC|C.IBV_QP_MIN_RNR_TIMER); err != nil {
		return err
	}
	l.joined = true
	return e.move(l.qp, C.IBV_QPS_RTS, &attr, C.IBV_QP_SQ_PSN|C.IBV_QP_MAX_QP_RD_ATOMIC|
		C.IBV_QP_RETRY_CNT|C.IBV_QP_RNR_RETRY|C.IBV_QP_TIMEOUT)
}
