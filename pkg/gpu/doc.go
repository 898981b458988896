// Package gpu compiles, loads and launches CUDA kernels from Go, with no build step and no toolkit
// at build time. The driver and NVRTC are loaded at first use; where one is missing, the error is
// [ErrNotSupported] and says what to install.
//
// [Open] gives a [Device]. [Device.Compile] or [Device.Load] gives a [Module] of kernels, and
// [Kernel.Launch] queues one on a [Stream] after checking its arguments. [Alloc] and [AllocHost] give
// memory that kernels can use. Work runs in the GPU's primary context, so [Adopt] and
// [Device.AdoptStream] can take pointers and streams from other CUDA libraries. [Stream.Capture]
// records a stream's work as a [Graph].
//
// All values are safe for concurrent use, from any goroutine.
//
// # Kernels that wait
//
// A kernel that communicates keeps running until the host or another kernel acts, and some driver
// calls block until every running kernel has ended. This package keeps the two apart:
//
//   - Modules are loaded whole, so a first launch does not wait.
//   - While a PE is open on the GPU, Free and [Module.Close] return at once, and the memory is
//     released when the last PE closes.
//   - Copies need no free SM and wait for no stream.
//
// Loading a new module can itself wait for running kernels. Compile and load everything before
// launching a kernel that waits; with several PEs on one GPU, put a barrier between the two.
package gpu
