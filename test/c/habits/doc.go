// Package habits tests that no CUDA call of a program holds up its communication: from C++ with lazily
// loaded kernels, and from PyTorch. It also bounds the GPU memory that a PE takes beyond its heaps.
package habits
