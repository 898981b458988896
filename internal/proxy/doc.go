// Package proxy carries one PE's operations to its peers, and applies theirs.
//
// # Lanes
//
// Work for a peer waits in six first-in, first-out lanes. Three are the wire's channels, which the
// target applies in order and acknowledges. Three are RDMA writes, which land in any
// order and are retired in order as their completions come.
//
//	host    packed puts and signals for the host heap, and votes
//	late    signals for the host heap that wait for a GPU copy
//	device  packed puts and signals for the device heap, and pulls: long puts that the target
//	        reads into its own pinned buffers and copies to the GPU
//	write   long puts from host memory to the host heap
//	staged  puts from the device heap to the host heap
//	direct  puts that are not packed, to a device heap with GPUDirect; where that GPU needs it, each is
//	        followed by a flush in the device lane
//
// # Order
//
// The fabric is assumed to reorder. Each item says how many items of every lane must be retired
// before it may start, and that is the only mechanism: a fence raises those counts for all later
// items, and a signal raises its own for the lanes that hold its data. Within a channel the order
// is free. So the origin does all the waiting, and a target never holds up one peer or heap for
// another.
//
// # Progress
//
// One mutex guards the engine, and step does everything. A waiting caller runs step itself; the
// proxy goroutine runs it at other times. No driver call is made under the mutex.
package proxy
