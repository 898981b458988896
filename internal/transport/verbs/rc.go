//go:build !noverbs

package verbs

// #include "shim.h"
import "C"

import (
	"errors"
	"math/rand/v2"

	"github.com/warprail/warprail/internal/errs"
)

// This file creates and connects RC queue pairs. Several goroutines may do so at once.

const (
	rcSendDepth  = 256 // of an RC queue pair
	rcInlineSize = 128 // asked of an RC queue pair
	retryCount   = 6   // 7 would be for ever on Soft-RoCE
	rnrTimer     = 12  // 0.64 ms
)

func (q *queues) createSharedReceiveQueues() error {
	for role := range qpRoles {
		var srq *C.struct_ibv_srq
		if err := check("ibv_create_srq", C.vb_create_srq(q.port.c, C.int(q.port.receiveDepth(role)), &srq)); err != nil {
			return err
		}
		q.shared[role] = srq
	}
	return nil
}

// createRC creates a queue pair, and asks which ECE options it can offer.
func (q *queues) createRC(role qpRole) (rcPair, error) {
	created, err := q.createPair(C.IBV_QPT_RC, q.shared[role], min(rcSendDepth, q.port.maxSends), 0, rcInlineSize)
	if err != nil {
		return rcPair{}, err
	}
	pair := rcPair{queuePair: created, psn: rand.Uint32N(max24 + 1)}
	attr := C.struct_ibv_qp_attr{
		port_num: C.uint8_t(q.port.number), pkey_index: C.uint16_t(q.port.pkeyIndex),
		qp_access_flags: C.IBV_ACCESS_REMOTE_WRITE | C.IBV_ACCESS_REMOTE_READ,
	}
	err = q.modify(pair.qp, C.IBV_QPS_INIT, &attr, C.IBV_QP_PKEY_INDEX|C.IBV_QP_PORT|C.IBV_QP_ACCESS_FLAGS)
	if err == nil && q.port.settings.ECE {
		pair.ece, err = q.queryECE(pair.qp)
	}
	return pair, err
}

// queryECE returns no options if the driver has no ECE.
func (q *queues) queryECE(qp *C.struct_ibv_qp) (ece, error) {
	var found C.struct_ibv_ece
	err := check("ibv_query_ece", C.vb_query_ece(q.port.c, qp, &found))
	if errors.Is(err, errs.ErrNotSupported) {
		return ece{}, nil
	}
	return ece{Vendor: uint32(found.vendor_id), Options: uint32(found.options)}, err
}

// connectRC points a queue pair at the one that a peer's hello describes. Both sides take the smaller MTU and
// read depth, so they agree. It may be called again if the peer's address could not be resolved.
func (q *queues) connectRC(pair *rcPair, to *address, remote *hello) (err error) {
	useECE := pair.ece.Options != 0 && remote.ECE.Options != 0 && pair.ece.Vendor == remote.ECE.Vendor
	if useECE {
		theirs := C.struct_ibv_ece{vendor_id: C.uint32_t(remote.ECE.Vendor), options: C.uint32_t(remote.ECE.Options)}
		if err := check("ibv_set_ece", C.vb_set_ece(q.port.c, pair.qp, &theirs)); err != nil {
			return err
		}
	}
	self := &q.port.self
	depth := C.uint8_t(min(self.ReadDepth, to.ReadDepth))
	attr := C.struct_ibv_qp_attr{
		ah_attr: q.pathTo(to), path_mtu: uint32(min(self.MTU, to.MTU)),
		dest_qp_num: C.uint32_t(remote.QPN), rq_psn: C.uint32_t(remote.PSN), sq_psn: C.uint32_t(pair.psn),
		max_dest_rd_atomic: depth, max_rd_atomic: depth,
		min_rnr_timer: rnrTimer, rnr_retry: rnrForever, retry_cnt: retryCount, timeout: C.uint8_t(q.port.settings.AckTimeout),
	}
	if err := q.modify(pair.qp, C.IBV_QPS_RTR, &attr, C.IBV_QP_AV|C.IBV_QP_PATH_MTU|C.IBV_QP_DEST_QPN|
		C.IBV_QP_RQ_PSN|C.IBV_QP_MAX_DEST_RD_ATOMIC|C.IBV_QP_MIN_RNR_TIMER); err != nil {
		return err
	}
	if err := q.modify(pair.qp, C.IBV_QPS_RTS, &attr, C.IBV_QP_SQ_PSN|C.IBV_QP_MAX_QP_RD_ATOMIC|
		C.IBV_QP_RETRY_CNT|C.IBV_QP_RNR_RETRY|C.IBV_QP_TIMEOUT); err != nil {
		return err
	}
	pair.ece = ece{}
	if useECE { // the NIC has kept the options that both sides have
		pair.ece, err = q.queryECE(pair.qp)
	}
	return err
}
