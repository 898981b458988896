package stream

import (
	"strings"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/warprail/warprail/internal/core"
	"github.com/warprail/warprail/internal/core/memref"
)

// callNames numbers the C library's calls from 1, so that a kernel can say which of them has failed.
type callNames struct {
	mu      sync.Mutex
	names   []string
	numbers map[string]uint32
}

// intern returns a lasting copy of a name, and its number.
func (c *callNames) intern(name string) (kept string, number uint32) {
	c.mu.Lock()
	defer c.mu.Unlock()
	number = c.numbers[name]
	if number == 0 {
		kept = strings.Clone(name)
		c.names = append(c.names, kept)
		number = uint32(len(c.names))
		c.numbers[kept] = number
	}
	return c.names[number-1], number
}

// FailedCall returns the Name of the Call whose kernel has failed and waits for the end of the job, or "".
func FailedCall(pe *core.PE) string {
	heaps, c := pe.Heaps(), &stateOf(pe).calls
	if !heaps.Enter() {
		return ""
	}
	defer heaps.Leave()
	word := heaps.Reserve(memref.Host, failedCallAt, 8)
	number := atomic.LoadUint64((*uint64)(unsafe.Pointer(&word.Bytes()[0])))
	c.mu.Lock()
	defer c.mu.Unlock()
	if number-1 >= uint64(len(c.names)) {
		return ""
	}
	return c.names[number-1]
}
