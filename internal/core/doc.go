// Package core is the runtime of one processing element (PE), without element types. pkg/shmem is its
// typed face for Go and documents the calls, and cmd/libwarprail is its face for C.
//
//	job.go, open.go   join a job, make the heaps, map the local peers, and start the proxy
//	connect.go        the all-gathers by which the PEs of a job that opens find each other
//	limits.go         how far the heaps can grow
//	alloc.go          Array: collective allocation in the heaps; allocator.go places the arrays
//	grow.go           how the PEs add a segment to a heap
//	rma.go            RMA: puts, gets and atomics; by loads and stores to a mapped peer, else by the proxy
//	wait.go           Condition: waits and tests on this PE's words
//	lock.go           Locks: ticket locks; ticket.go sees one attempt through
//	events.go         what PEs tell each other outside the fabric: exits, suspicions, revocations
//	stall.go          Reporter: stall reports
//
// Package memref has the memory references that every call takes, team has teams and their collective
// calls, and stream, which builds on this package, has the calls that a GPU stream orders.
package core
