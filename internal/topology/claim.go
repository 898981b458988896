package topology

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
)

// Claim keeps other jobs' pinned threads off a CPU, by holding a name that ends with the process.
// free is false if someone has it. A host that allows no such names gives a nil claim.
func Claim(cpu int) (claim io.Closer, free bool) {
	claim, err := net.ListenPacket("unixgram", fmt.Sprintf("@warprail-proxy-cpu-%d", cpu))
	return claim, !errors.Is(err, syscall.EADDRINUSE)
}
