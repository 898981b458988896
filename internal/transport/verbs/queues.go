//go:build !noverbs

package verbs

// #include "shim.h"
import "C"

import (
	"cmp"
	"errors"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const rnrForever = 7 // as rnr_retry: a Send waits for its Recv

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
	port   *port
	shared [qpRoles]*C.struct_ibv_srq // only with RC
	srd    [qpRoles]queuePair         // only with SRD

	mu      sync.Mutex         // set-ups add to these two; it is never held across a call that can block
	pairs   []*C.struct_ibv_qp // every one
	handles map[remotePort]*C.struct_ibv_ah
}

func newQueues(p *port) *queues {
	return &queues{port: p, handles: map[remotePort]*C.struct_ibv_ah{}}
}

func (q *queues) pathTo(to *address) (attr C.struct_ibv_ah_attr) {
	settings := &q.port.settings
	attr.port_num, attr.dlid, attr.sl = C.uint8_t(q.port.number), C.uint16_t(to.LID), C.uint8_t(settings.ServiceLevel)
	if q.port.global || [8]byte(to.GID[:]) != [8]byte(q.port.self.GID[:]) { // another subnet
		attr.is_global = 1
		attr.grh.dgid, attr.grh.sgid_index, attr.grh.hop_limit = to.GID, C.uint8_t(q.port.gidIndex), 255
		attr.grh.traffic_class = C.uint8_t(settings.TrafficClass)
	}
	return attr
}

// addressHandle returns the address handle of a peer's port, which it creates if there is none.
func (q *queues) addressHandle(to *address) (*C.struct_ibv_ah, error) {
	key := remotePort{to.GID, to.LID}
	q.mu.Lock()
	ah := q.handles[key]
	q.mu.Unlock()
	if ah != nil {
		return ah, nil
	}
	attr := q.pathTo(to)
	if err := check("ibv_create_ah", C.vb_create_ah(q.port.c, &attr, &ah)); err != nil {
		return nil, err
	}
	q.mu.Lock()
	first := cmp.Or(q.handles[key], ah)
	q.handles[key] = first
	q.mu.Unlock()
	if first != ah { // another set-up has made one meanwhile
		return first, check("ibv_destroy_ah", C.vb_destroy_ah(q.port.c, ah))
	}
	return ah, nil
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
	q.mu.Lock()
	defer q.mu.Unlock()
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
	attr := C.struct_ibv_qp_attr{
		port_num: C.uint8_t(q.port.number), pkey_index: C.uint16_t(q.port.pkeyIndex), qkey: C.uint32_t(q.port.self.QKey), rnr_retry: rnrForever,
	}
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
		pair, err := q.createPair(C.IBV_QPT_DRIVER, nil, sendDepth, q.port.receiveDepth(role), inline[role])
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
