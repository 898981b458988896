package inside

// Post is one call of the C library on a stream. It has descriptors or work.
type Post struct {
	Descriptors any  // a []shmem.Descriptor
	Blocking    bool // the first is a put or a get, after which the stream needs its local end

	// Work runs on the host while the stream waits, unless an error sticks to the PE. Its own sticks.
	Work func() error
	// Failed hears of an error that sticks once the host has done its part, before the stream goes on.
	Failed func(error)
	// Queued is for a collective. Unless the stream is capturing it is called first, and its result once
	// the host has done its part, or the post has failed.
	Queued func() (ended func())
}

// These are set by pkg/shmem. They take a *shmem.PE and a CUstream, which may be the calling thread's
// own default stream if the goroutine is locked to that.
var (
	Enqueue     func(pe any, stream uintptr, p Post) error
	Synchronize func(pe any, stream uintptr) error
)
