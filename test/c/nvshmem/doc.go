// Package nvshmem tests <nvshmem.h> and <nvshmemx.h>.
package nvshmem
