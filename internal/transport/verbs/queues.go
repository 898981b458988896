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
	rcSendDepth  = 128 // of an RC queue pair
	rcInlineSize = 128 // asked of an RC queue pair
	rnrForever   = 7   // as rnr_retry: a Send waits for its Recv
	retryCount   = 6   // 7 would be for ever on Soft-RoCE
	rnrTimer     = 12  // 0.64 ms
)

type queuePair struct {
	qp     *C.struct_ibv_qp
	sender unsafe.Pointer // what a vb_request names as its queue
	depth  int            // of its send queue
	inline uint64         // the longest inline request
}

func (p *queuePair) number() uint32 { return uint32(p.qp.qp_num) }

// remotePort is what an address handle leads to. All the endpoints of that port share the handle.
type remotePort struct {
	gid [16]byte
	lid uint16
}

// queues creates, configures and destroys an endpoint's objects on the NIC: its queue pairs, shared
// receive queues and address handles.
type queues struct {
	port       *port
	ackTimeout uint8 // each of RC's 7 tries lasts 4.096 µs << ackTimeout

	pairs   []*C.struct_ibv_qp // every one
	handles map[remotePort]*C.struct_ibv_ah
	shared  [qpRoles]*C.struct_ibv_srq // only with RC
	srd     [qpRoles]queuePair         // only with SRD
}

func newQueues(p *port) queues {
	return queues{port: p, ackTimeout: 18, handles: map[remotePort]*C.struct_ibv_ah{}}
}

func (q *queues) pathTo(p *peer) (attr C.struct_ibv_ah_attr) {
	attr.port_num, attr.dlid = C.uint8_t(q.port.number), C.uint16_t(p.LID)
	if q.port.global || [8]byte(p.GID[:]) != [8]byte(q.port.self.GID[:]) { // another subnet
		attr.is_global = 1
		attr.grh.dgid, attr.grh.sgid_index, attr.grh.hop_limit = p.GID, C.uint8_t(q.port.gidIndex), 255
	}
	return attr
}

// setAddressHandle gives a peer the address handle of its port, which it creates if there is none.
func (q *queues) setAddressHandle(p *peer) error {
	key := remotePort{p.GID, p.LID}
	ah := q.handles[key]
	if ah == nil {
		attr := q.pathTo(p)
		if err := check("ibv_create_ah", C.vb_create_ah(q.port.c, &attr, &ah)); err != nil {
			return err
		}
		q.handles[key] = ah
	}
	p.ah = ah
	return nil
}

// createPair creates a queue pair, with the largest inline size up to inline that the NIC takes.
func (q *queues) createPair(kind C.int, srq *C.struct_ibv_srq, sends, receives, inline int) (queuePair, error) {
	var qp *C.struct_ibv_qp
	var sender unsafe.Pointer
	size := C.struct_ibv_qp_cap{
		max_send_wr: C.uint32_t(sends), max_send_sge: 1, max_inline_data: C.uint32_t(inline),
		max_recv_wr: C.uint32_t(receives), max_recv_sge: C.uint32_t(min(receives, 1)),
	}
	err := check("ibv_create_qp", C.vb_create_qp(q.port.c, kind, srq, &size, &qp, &sender))
	if errors.Is(err, unix.EINVAL) && inline > 0 { // trying is the only way to learn a NIC's inline size
		return q.createPair(kind, srq, sends, receives, inline/2&^15)
	}
	if err != nil {
		return queuePair{}, err
	}
	q.pairs = append(q.pairs, qp)
	return queuePair{qp, sender, sends, uint64(inline)}, nil
}

// modify takes a queue pair to a state, with the attributes that mask names.
func (q *queues) modify(qp *C.struct_ibv_qp, state C.enum_ibv_qp_state, attr *C.struct_ibv_qp_attr, mask C.int) error {
	attr.qp_state = uint32(state)
	return check("ibv_modify_qp", C.vb_modify_qp(q.port.c, qp, attr, C.IBV_QP_STATE|mask))
}

// startDatagrams makes a UD or SRD queue pair ready to send. extra names more attributes for that last step.
func (q *queues) startDatagrams(qp *C.struct_ibv_qp, extra C.int) error {
	attr := C.struct_ibv_qp_attr{port_num: C.uint8_t(q.port.number), qkey: C.uint32_t(q.port.self.QKey), rnr_retry: rnrForever}
	if err := q.modify(qp, C.IBV_QPS_INIT, &attr, C.IBV_QP_PKEY_INDEX|C.IBV_QP_PORT|C.IBV_QP_QKEY); err != nil {
		return err
	}
	if err := q.modify(qp, C.IBV_QPS_RTR, &attr, 0); err != nil {
		return err
	}
	return q.modify(qp, C.IBV_QPS_RTS, &attr, C.IBV_QP_SQ_PSN|extra)
}

// startSRD creates the queue pairs that serve every peer on EFA, and puts their numbers in the port's address.
func (q *queues) startSRD(sendDepth int) error {
	efa := &q.port.efa
	var extra C.int // without the capability, EFA tries for ever anyway
	if efa.device_caps&C.VB_EFA_RNR_RETRY != 0 {
		extra = C.IBV_QP_RNR_RETRY
	}
	inline := [qpRoles]int{sendRole: int(efa.inline_buf_size)} // most EFAs cannot inline a write
	for role := range qpRoles {
		pair, err := q.createPair(C.IBV_QPT_DRIVER, nil, sendDepth, q.port.info.RecvDepth, inline[role])
		if err != nil {
			return err
		}
		if err := q.startDatagrams(pair.qp, extra); err != nil {
			return err
		}
		q.srd[role], q.port.self.QPN[role] = pair, pair.number()
	}
	return nil
}

func (q *queues) createSharedReceiveQueues() error {
	for role := range qpRoles {
		var srq *C.struct_ibv_srq
		if err := check("ibv_create_srq", C.vb_create_srq(q.port.c, C.int(q.port.info.RecvDepth), &srq)); err != nil {
			return err
		}
		q.shared[role] = srq
	}
	return nil
}

// createRC gives a connection its queue pair. lockedBytes is the endpoint's registered host memory,
// for the error that names RLIMIT_MEMLOCK.
func (q *queues) createRC(c *connection, lockedBytes uint64) error {
	pair, err := q.createPair(C.IBV_QPT_RC, q.shared[c.role], min(rcSendDepth, q.port.maxSends), 0, rcInlineSize)
	if err != nil {
		return memlock.Explain(err, lockedBytes+queueMemory)
	}
	c.queuePair, c.psn = pair, rand.Uint32N(max24+1)
	attr := C.struct_ibv_qp_attr{port_num: C.uint8_t(q.port.number), qp_access_flags: C.IBV_ACCESS_REMOTE_WRITE | C.IBV_ACCESS_REMOTE_READ}
	return q.modify(c.qp, C.IBV_QPS_INIT, &attr, C.IBV_QP_PKEY_INDEX|C.IBV_QP_PORT|C.IBV_QP_ACCESS_FLAGS)
}

// connectRC points a connection's queue pair at the peer's, which has the number qpn and starts at
// packet psn. Both sides take the smaller MTU and read depth, so they agree.
func (q *queues) connectRC(c *connection, qpn, psn uint32) error {
	self := &q.port.self
	depth := C.uint8_t(min(self.ReadDepth, c.peer.ReadDepth))
	attr := C.struct_ibv_qp_attr{
		ah_attr: q.pathTo(c.peer), path_mtu: uint32(min(self.MTU, c.peer.MTU)),
		dest_qp_num: C.uint32_t(qpn), rq_psn: C.uint32_t(psn), sq_psn: C.uint32_t(c.psn),
		max_dest_rd_atomic: depth, max_rd_atomic: depth,
		min_rnr_timer: rnrTimer, rnr_retry: rnrForever, retry_cnt: retryCount, timeout: C.uint8_t(q.ackTimeout),
	}
	if err := q.modify(c.qp, C.IBV_QPS_RTR, &attr, C.IBV_QP_AV|C.IBV_QP_PATH_MTU|C.IBV_QP_DEST_QPN|
		C.IBV_QP_RQ_PSN|C.IBV_QP_MAX_DEST_RD_ATOMIC|C.IBV_QP_MIN_RNR_TIMER); err != nil {
		return err
	}
	return q.modify(c.qp, C.IBV_QPS_RTS, &attr, C.IBV_QP_SQ_PSN|C.IBV_QP_MAX_QP_RD_ATOMIC|
		C.IBV_QP_RETRY_CNT|C.IBV_QP_RNR_RETRY|C.IBV_QP_TIMEOUT)
}

// destroy releases every object, and with that ends the work requests in flight.
func (q *queues) destroy() (err error) {
	c := q.port.c
	for _, qp := range q.pairs {
		err = errors.Join(err, check("ibv_destroy_qp", C.vb_destroy_qp(c, qp)))
	}
	for _, srq := range q.shared {
		if srq != nil {
			err = errors.Join(err, check("ibv_destroy_srq", C.vb_destroy_srq(c, srq)))
		}
	}
	for _, ah := range q.handles {
		err = errors.Join(err, check("ibv_destroy_ah", C.vb_destroy_ah(c, ah)))
	}
	return err
}
