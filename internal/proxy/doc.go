// Package proxy carries one PE's operations to its peers, and applies theirs.
//
// # Lanes
//
// Work for a peer waits in first-in, first-out lanes. Four are the wire's channels, which the target
// applies in order and acknowledges. The rest are RDMA transfers, which land in any order and are
// retired in order as their completions come.
//
//	host    packed puts, signals, atomics and short gets for the host heap, and votes
//	late    signals for the host heap that wait for a GPU copy
//	device  the same as host for the device heap, and pulls: long puts that the target reads into
//	        its own pinned buffers and copies to the GPU
//	answer  what the peer's gets and atomics have fetched here, and lends: the requests of borrow
//	write   long puts from host memory to the host heap
//	staged  puts from device memory to the host heap
//	direct  puts that are not packed, to a device heap that is mapped or has GPUDirect; where that GPU
//	        needs it, each is followed by a flush in the device lane
//	read    long gets from the host heap to host memory
//	borrow  gets to device memory, and long ones from the device heap, which the peer lends if it is staged
//	serve   the pieces that this PE lends: copied out of its GPU and written to the peer's buffers
//
// # Mapped peers
//
// Kernels and callers reach a mapped peer by load and store where they can. What is left for the
// engine takes the same lanes, but the engine applies it itself, through its own workers. Such work
// is a detour, which a store could overtake, so a fence waits for it.
//
// # Order
//
// The fabric is assumed to reorder. Each item says how many items of every lane must be retired
// before it may start, and that is the only mechanism: a fence raises those counts for all later
// items, and a signal raises its own for the lanes that hold its data. Within a channel the order
// is free. Nothing waits for a get but a quiet. So the origin does all the waiting, and a target never holds up one peer or heap for
// another.
//
// # Progress
//
// One mutex guards the engine, and step does everything. A waiting caller runs step itself; the
// proxy goroutine runs it at other times. No driver call is made under the mutex.
package proxy
