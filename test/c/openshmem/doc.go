// Package openshmem tests <shmem.h> and <shmemx.h> with the C programs in testdata.
package openshmem
