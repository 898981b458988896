// Package rma turns puts, gets, atomics and signals into work requests, carries those to the peers, and
// hands what the peers send to package apply. Nothing here waits or locks: the caller holds the proxy's
// mutex, and a method that finds no room returns false, to be called again after a step.
//
// # Send queues
//
// Work for a peer waits in first-in, first-out send queues. Four are the wire's channels, which the target
// applies in order and acknowledges. The rest hold RDMA transfers, which land in any order and are
// retired in order as their completions come.
//
//	host        packed puts, signals, atomics and short gets for the host heap, and sync messages
//	deferred    signals for the host heap that wait for a GPU copy
//	device      the same as host for the device heap, and rendezvous puts, which the target reads into
//	            its own pinned buffers and copies to the GPU
//	response    what the peer's gets and atomics have fetched here, and the requests of rendezvous gets
//	write       long puts from host memory to the host heap
//	staged      puts from device memory to the host heap
//	direct      long puts to a device heap that is mapped or has GPUDirect; where that GPU needs it, each
//	            is followed by a flush in the device queue. Also signals that set a word of a mapped one.
//	read        long gets from the host heap to host memory
//	deviceRead  gets to device memory, and long ones from the device heap
//	serve       the fragments of the peer's rendezvous gets: copied out of this GPU, and written there
//
// route.go chooses the queue and the method, once for each peer, heap and kind of local memory.
//
// # Segments
//
// A heap has a memory region for each segment, and so a fragment never spans two, at either end. Records may:
// the CPU and the driver see a heap as one range.
//
// # Mapped peers
//
// Kernels and callers reach a mapped peer by load and store where they can. What is left for the proxy
// takes the same queues, but this PE applies it itself. A store could overtake such a proxied
// operation, so a fence waits for it.
//
// # Order
//
// Each work request says how many requests of every queue it must follow, and that is the only mechanism:
// a fence raises those counts for all later requests, and a signal raises its own for the queues that
// hold its data. Within a channel the target keeps the order. Nothing waits for a get but a quiet.
//
// A message leaves as soon as the requests that it follows have left, and its target holds it until they
// have arrived. So a put and its signal cross the network once. A write cannot be held, so it waits at the
// origin until what it follows is retired. await.go has both rules.
package rma
