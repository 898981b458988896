// Package gpuhost tests the C library in a program that uses CUDA itself: its choice of GPU, its
// pointers, its memsets and its resets.
package gpuhost
