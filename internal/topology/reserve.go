package topology

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
)

// ReserveCPU keeps other jobs' pinned threads off a CPU, by binding an abstract socket that is named after
// it. The reservation ends when it is closed or the process exits. free is false if another holds it. On a
// host that allows no such sockets, free is true and the reservation is nil.
func ReserveCPU(cpu int) (reservation io.Closer, free bool) {
	reservation, err := net.ListenPacket("unixgram", fmt.Sprintf("@warprail-proxy-cpu-%d", cpu))
	return reservation, !errors.Is(err, syscall.EADDRINUSE)
}
