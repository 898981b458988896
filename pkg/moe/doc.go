// Package moe sends the tokens of a mixture-of-experts layer to their experts' PEs, and brings the
// weighted results back.
//
// A round is a dispatch, the experts' own kernels, and a combine, on every PE. The calls only queue
// kernels on a stream, and so can be captured in a graph. Each has a send and a receive half, between
// which other work may run. Kernels can also make the calls themselves, through <warprail/moe.cuh>.
//
// Errors match those of package shmem.
package moe
