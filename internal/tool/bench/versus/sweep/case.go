// Package sweep measures every operation through every interface, beside the same calls on other
// libraries, and ranks the ratios. Programs in processes of their own make the measurements. Package
// versus builds those; this package chooses their cases, runs them, and pairs their results.
package sweep

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/warprail/warprail/internal/config"
)

// The interfaces through which an operation is called.
const (
	Go     = "go"
	C      = "c"
	Stream = "stream"
	Graph  = "graph"
	Kernel = "kernel"
)

// Where the operands lie.
const (
	Host    = "host"
	Device  = "device"
	Heap    = "heap"
	Private = "private"
)

// The transports that other libraries have a counterpart of.
const (
	ipc = "ipc"
	tcp = "fabric:tcp"
)

// ElementSize is that of a float32, which all operations move but those on words.
const ElementSize = 4

// Interfaces lists the interfaces, from the host's to the GPU's.
var Interfaces = []string{Go, C, Stream, Graph, Kernel}

// Case is one measurement of a program.
type Case struct {
	Test, Interface string
	Memory, Buffers string
	Bytes           int // of the whole buffer, or of one call where warps or threads each make their own
}

// Divided reports whether the buffer has a block for each PE.
func (c Case) Divided() bool { return among(c.Test, AllGather, ReduceScatter, AllToAll) }

// hasOperands reports whether the case is a collective that moves data.
func (c Case) hasOperands() bool { return c.Divided() || among(c.Test, AllReduce, Broadcast) }

// exists reports whether warprail has such a call.
func (c Case) exists() bool {
	o, onGPU := c.operation(), among(c.Interface, Stream, Graph, Kernel)
	switch {
	case !among(c.Interface, o.interfaces...), c.Memory == Host && onGPU, o.pair && c.Memory == Device && !onGPU:
		return false
	case c.Buffers == Private:
		return (c.hasOperands() || c.Test == Send) && c.Interface != Kernel
	}
	return true
}

// sized returns the case at a size, rounded down to whole elements, equally many for each PE if the buffer
// is divided, and at least one.
func (c Case) sized(bytes, pes int) Case {
	unit := ElementSize
	if c.Divided() {
		unit *= pes
	}
	c.Bytes = max(bytes/unit, 1) * unit
	if c.Test == Barrier {
		c.Bytes = 0
	}
	return c
}

// series is the case without its size.
func (c Case) series() Case {
	c.Bytes = 0
	return c
}

// argument is how a program is asked for the case. A program works on one kind of memory.
func (c Case) argument() string {
	return fmt.Sprintf("%s,%s,%s,%d", c.Test, c.Interface, c.Buffers, c.Bytes)
}

// ParseCase reads a program's argument.
func ParseCase(argument, memory string) (Case, error) {
	if f := strings.Split(argument, ","); len(f) == 4 {
		bytes, err := strconv.Atoi(f[3])
		c := Case{f[0], f[1], memory, f[2], bytes}
		if err == nil && bytes >= 0 && among(c.Test, Tests...) && among(c.Interface, Interfaces...) && among(c.Buffers, Heap, Private) {
			return c, nil
		}
	}
	return Case{}, fmt.Errorf("bad case %.80q: want TEST,INTERFACE,BUFFERS,BYTES", argument)
}

func (c Case) size() string { return config.FormatSize(uint64(c.Bytes)) }

func (c Case) String() string {
	return fmt.Sprintf("%s of %s (%s, %s %s)", c.Test, c.size(), c.Interface, c.Memory, c.Buffers)
}

func among(word string, choices ...string) bool { return slices.Contains(choices, word) }
