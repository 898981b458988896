package ring

// #cgo CFLAGS: -I${SRCDIR}/../../../cuda/include
// #include <warprail/abi.h>
// #include <warprail/detail/lock_word.h>
import "C"

import (
	"structs"
	"sync/atomic"
	"unsafe"

	_ "github.com/warprail/warprail/cuda" // so that the header is vendored, and edits rebuild this
	"github.com/warprail/warprail/internal/mem/amo"
)

// Version is the layout's version, which kernels check.
const Version = C.WARPRAIL_ABI_VERSION

// Where the fields of a lock's word start.
const (
	LockHolderShift = C.WARPRAIL_LOCK_HOLDER_SHIFT
	LockNextShift   = C.WARPRAIL_LOCK_NEXT_SHIFT
)

// Status is what a device call returns.
type Status uint8

// The statuses. Closed and Failed tell kernels that the ring is no longer drained.
const (
	OK         Status = C.WARPRAIL_OK
	OutOfRange Status = C.WARPRAIL_OUT_OF_RANGE
	Mismatch   Status = C.WARPRAIL_MISMATCH
	Timeout    Status = C.WARPRAIL_TIMEOUT
	PeerLost   Status = C.WARPRAIL_PEER_LOST
	Closed     Status = C.WARPRAIL_CLOSED
	Failed     Status = C.WARPRAIL_FAILED
)

// The operations of abi.h. Those from 1 to 8 store that many bytes.
const (
	OpNothing     = C.WARPRAIL_OP_NOTHING
	OpPutNBI      = C.WARPRAIL_OP_PUT_NBI
	OpPut         = C.WARPRAIL_OP_PUT
	OpSource      = C.WARPRAIL_OP_SOURCE
	OpFence       = C.WARPRAIL_OP_FENCE
	OpQuiet       = C.WARPRAIL_OP_QUIET
	OpGet         = C.WARPRAIL_OP_GET
	OpDestination = C.WARPRAIL_OP_DESTINATION
	OpFetch       = C.WARPRAIL_OP_FETCH
	OpAtomic      = C.WARPRAIL_OP_ATOMIC
	OpComparand   = C.WARPRAIL_OP_COMPARAND
	OpRequest     = C.WARPRAIL_OP_REQUEST
	OpStaged      = C.WARPRAIL_OP_STAGED
	OpFetchWord   = C.WARPRAIL_OP_FETCH_WORD
	OpAdd4        = C.WARPRAIL_OP_ADD_4
	OpAdd8        = C.WARPRAIL_OP_ADD_8
	OpHint        = C.WARPRAIL_OP_HINT
	OpSignal      = C.WARPRAIL_OP_SIGNAL
	OpSignalAdd   = C.WARPRAIL_OP_SIGNAL_ADD
)

// The bits of a signal's operation that say which puts it follows.
const (
	AfterValues       = C.WARPRAIL_AFTER_VALUES
	AfterToDevice     = C.WARPRAIL_AFTER_TO_DEVICE
	AfterHostToHost   = C.WARPRAIL_AFTER_HOST_TO_HOST
	AfterDeviceToHost = C.WARPRAIL_AFTER_DEVICE_TO_HOST
	AfterAll          = C.WARPRAIL_AFTER_ALL
)

// What a kernel was doing when it failed.
const (
	InPut           = C.WARPRAIL_IN_PUT
	InSource        = C.WARPRAIL_IN_SOURCE
	InSignal        = C.WARPRAIL_IN_SIGNAL
	InSignalWait    = C.WARPRAIL_IN_SIGNAL_WAIT
	InPush          = C.WARPRAIL_IN_PUSH
	InProxyWait     = C.WARPRAIL_IN_PROXY_WAIT
	InVersionCheck  = C.WARPRAIL_IN_VERSION_CHECK
	InArgumentCheck = C.WARPRAIL_IN_ARGUMENT_CHECK
	InGet           = C.WARPRAIL_IN_GET
	InDestination   = C.WARPRAIL_IN_DESTINATION
	InAtomic        = C.WARPRAIL_IN_ATOMIC
	InWait          = C.WARPRAIL_IN_WAIT
	InResponseWait  = C.WARPRAIL_IN_RESPONSE_WAIT
	InLock          = C.WARPRAIL_IN_LOCK
	InStride        = C.WARPRAIL_IN_STRIDE
	InCollective    = C.WARPRAIL_IN_COLLECTIVE
	InMismatch      = C.WARPRAIL_IN_MISMATCH
	InTeamCheck     = C.WARPRAIL_IN_TEAM_CHECK
	InBrokenTeam    = C.WARPRAIL_IN_BROKEN_TEAM
	InExit          = C.WARPRAIL_IN_EXIT // a request to end the job
)

const (
	// DeviceBit marks an address in the device heap.
	DeviceBit = 1 << C.WARPRAIL_DEVICE_BIT
	// MinSlots is the size of the smallest ring.
	MinSlots = C.WARPRAIL_MIN_SLOTS
	// ReleaseCells is the number of cells in which the proxy reports that blocking puts have read their sources.
	ReleaseCells = C.WARPRAIL_RELEASE_CELLS

	// Marks are the "more" and lap bits of a slot's header, which are no part of its command.
	Marks = 1<<C.WARPRAIL_MORE_BIT | LapMark
	// LapMark is the second alone.
	LapMark = 1 << lapBit

	lapBit = C.WARPRAIL_LAP_BIT
)

// Slot is one command.
type Slot struct {
	_      structs.HostLayout
	Header uint64
	Value  uint64
}

// Pairs returns the slots as plain words: a header, then a value.
func Pairs(slots []Slot) [][2]uint64 {
	return unsafe.Slice((*[2]uint64)(unsafe.Pointer(unsafe.SliceData(slots))), len(slots))
}

// Address is a heap offset, with DeviceBit for the device heap.
func (s Slot) Address() uint64 { return s.Header & (1<<C.WARPRAIL_PE_SHIFT - 1) }

// PE is the target's rank, unchecked.
func (s Slot) PE() int { return int(uint16(s.Header >> C.WARPRAIL_PE_SHIFT)) }

// Place is the PE and the address together, so that places in one heap differ as their offsets do.
func (s Slot) Place() uint64 { return s.Header & (1<<C.WARPRAIL_OP_SHIFT - 1) }

// Op is the operation, unchecked.
func (s Slot) Op() uint64 { return s.Header >> C.WARPRAIL_OP_SHIFT & 63 }

// More says that the next slot comes from the same push.
func (s Slot) More() bool { return s.Header>>C.WARPRAIL_MORE_BIT&1 != 0 }

// Fault describes a kernel's error. The fields are those of warprail_fault.
type Fault struct {
	_        structs.HostLayout
	stamp    uint64
	Activity uint64
	PE       int64
	Pointer  uint64
	Length   uint64
	Seen     uint64
}

// Status is the error's kind.
func (f Fault) Status() Status { return Status(f.stamp) }

// Heap is where kernels see one heap.
type Heap struct {
	_          structs.HostLayout
	Base, Size uint64
}

// Context is warprail_context, the value that kernels take.
type Context struct {
	_                   structs.HostLayout
	version, log2Slots  uint32
	host, device, slots uint64
	TimeoutNanos        uint64
	Host, Device        Heap
	Rank, Size          int32
}

type (
	hostState   = C.warprail_host_state
	deviceState = C.warprail_device_state
	word        = C.warprail_u64
)

// load and store access a word that kernels share.
func load(w *word) uint64         { return atomic.LoadUint64((*uint64)(w)) }
func store(w *word, value uint64) { atomic.StoreUint64((*uint64)(w), value) }

// bytesOfValue returns the memory of a value that holds no Go pointers.
func bytesOfValue[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), unsafe.Sizeof(*value))
}

// These fail to compile when a mirror drifts from the header, in either direction.
var (
	cSlot    C.warprail_slot
	cFault   C.warprail_fault
	cContext C.warprail_context

	_ = [1]int{}[unsafe.Sizeof(Slot{})-unsafe.Sizeof(cSlot)]
	_ = [1]int{}[unsafe.Offsetof(Slot{}.Value)-unsafe.Offsetof(cSlot.value)]
	_ = [1]int{}[unsafe.Sizeof(Fault{})-unsafe.Sizeof(cFault)]
	_ = [1]int{}[unsafe.Offsetof(Fault{}.Activity)-unsafe.Offsetof(cFault.activity)]
	_ = [1]int{}[unsafe.Offsetof(Fault{}.PE)-unsafe.Offsetof(cFault.pe)]
	_ = [1]int{}[unsafe.Offsetof(Fault{}.Pointer)-unsafe.Offsetof(cFault.pointer)]
	_ = [1]int{}[unsafe.Offsetof(Fault{}.Length)-unsafe.Offsetof(cFault.length)]
	_ = [1]int{}[unsafe.Offsetof(Fault{}.Seen)-unsafe.Offsetof(cFault.seen)]
	_ = [1]int{}[unsafe.Sizeof(Context{})-unsafe.Sizeof(cContext)]
	_ = [1]int{}[unsafe.Offsetof(Context{}.log2Slots)-unsafe.Offsetof(cContext.ring.log2_slots)]
	_ = [1]int{}[unsafe.Offsetof(Context{}.host)-unsafe.Offsetof(cContext.ring.host)]
	_ = [1]int{}[unsafe.Offsetof(Context{}.device)-unsafe.Offsetof(cContext.ring.device)]
	_ = [1]int{}[unsafe.Offsetof(Context{}.slots)-unsafe.Offsetof(cContext.ring.slots)]
	_ = [1]int{}[unsafe.Offsetof(Context{}.TimeoutNanos)-unsafe.Offsetof(cContext.ring.timeout_ns)]
	_ = [1]int{}[unsafe.Offsetof(Context{}.Host)-unsafe.Offsetof(cContext.host_heap)]
	_ = [1]int{}[unsafe.Offsetof(Context{}.Device)-unsafe.Offsetof(cContext.device_heap)]
	_ = [1]int{}[unsafe.Offsetof(Context{}.Rank)-unsafe.Offsetof(cContext.my_pe)]
	_ = [1]int{}[unsafe.Offsetof(Context{}.Size)-unsafe.Offsetof(cContext.n_pes)]
)

// The kinds of atomic are the header's.
var (
	_ = [1]int{}[amo.Fetch-C.WARPRAIL_ATOMIC_FETCH]
	_ = [1]int{}[amo.Swap-C.WARPRAIL_ATOMIC_SWAP]
	_ = [1]int{}[amo.CompareSwap-C.WARPRAIL_ATOMIC_COMPARE_SWAP]
	_ = [1]int{}[amo.Add-C.WARPRAIL_ATOMIC_ADD]
	_ = [1]int{}[amo.And-C.WARPRAIL_ATOMIC_AND]
	_ = [1]int{}[amo.Or-C.WARPRAIL_ATOMIC_OR]
	_ = [1]int{}[amo.Xor-C.WARPRAIL_ATOMIC_XOR]
	_ = [1]int{}[amo.FloatAdd-C.WARPRAIL_ATOMIC_FLOAT_ADD]
	_ = [1]int{}[amo.Wide-C.WARPRAIL_ATOMIC_WIDE]
	_ = [1]int{}[amo.Half-C.WARPRAIL_ATOMIC_HALF]
)
