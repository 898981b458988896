//go:build !noverbs

package verbs

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// watchEvents starts the goroutine that reads the device's asynchronous events, until the endpoint closes.
// They are the only report of a link that goes down, and of a NIC or a queue that has failed as a whole.
func (e *endpoint) watchEvents() error {
	fd, err := unix.FcntlInt(uintptr(e.c.context.async_fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("watch the device's events: %w", err)
	}
	err = unix.SetNonblock(fd, true)
	file := os.NewFile(uintptr(fd), "RDMA events")
	conn, connErr := file.SyscallConn()
	if err := errors.Join(err, connErr); err != nil {
		return fmt.Errorf("watch the device's events: %w", errors.Join(err, file.Close()))
	}
	e.background.Go(func() {
		<-e.lifetime.Done()
		_ = file.Close() // it is a copy, from which nothing is lost
	})
	e.background.Go(func() {
		_ = conn.Read(func(uintptr) (done bool) { return !e.readEvents() }) // it fails once the file is closed
	})
	return nil
}

// readEvents handles the events that have come, and reports whether more can follow.
func (e *endpoint) readEvents() bool {
	for {
		var event C.struct_vb_event
		err := check("ibv_get_async_event", C.vb_next_event(e.c, &event))
		switch {
		case err == nil:
			e.handleEvent(&event)
		case errors.Is(err, unix.EAGAIN):
			return true
		case !errors.Is(err, unix.EINTR): // the device has been removed
			e.mail.post(func() { e.breakEndpoint(err) })
			return false
		}
	}
}

func (e *endpoint) handleEvent(event *C.struct_vb_event) {
	name := C.GoString(event.name)
	if event.port != 0 && int(event.port) != e.number {
		return
	}
	switch event.kind {
	case C.IBV_EVENT_DEVICE_FATAL, C.IBV_EVENT_CQ_ERR, C.IBV_EVENT_SRQ_ERR:
		e.mail.post(func() { e.breakEndpoint(fmt.Errorf("it reports the event %q; see the kernel's log", name)) })
	case C.IBV_EVENT_QP_FATAL, C.IBV_EVENT_QP_REQ_ERR, C.IBV_EVENT_QP_ACCESS_ERR: // its operations fail by their completions
		e.log.Warn("a queue pair has failed", "event", name, "queue_pair", uint32(event.qp))
	case C.IBV_EVENT_PORT_ERR:
		e.log.Warn("the link is down; transfers go on if it comes back before their retries end")
	case C.IBV_EVENT_PORT_ACTIVE:
		e.log.Warn("the link is up again")
	case C.IBV_EVENT_LID_CHANGE, C.IBV_EVENT_PKEY_CHANGE:
		e.log.Warn("the subnet manager has changed the port, which may end its connections", "event", name)
	default:
		e.log.Debug("the device reports an event", "event", name)
	}
}
