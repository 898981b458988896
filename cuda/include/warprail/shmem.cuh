// OpenSHMEM-style calls for CUDA kernels. Header-only; needs no relocatable device code.
//
// Every call takes the PE's context first. A remote operand is a pointer into this PE's host or
// device heap, and names the same place on `pe`. A bad call changes no memory. A call that fails
// returns its status, or a value that does not mean success, and makes the error stick to the PE.
// Until the host acknowledges it, no put, signal or atomic of the PE's kernels takes effect.
#ifndef WARPRAIL_SHMEM_CUH
#define WARPRAIL_SHMEM_CUH

#include <warprail/proxy.cuh>
#include <warprail/shmem/atomic.cuh>
#include <warprail/shmem/lock.cuh>
#include <warprail/shmem/order.cuh>
#include <warprail/shmem/pages.cuh>
#include <warprail/shmem/rma.cuh>
#include <warprail/shmem/typed.cuh>
#include <warprail/shmem/wait.cuh>

/// This PE's rank.
WARPRAIL_INLINE int shmem_my_pe(const warprail::Context& ctx) { return ctx.my_pe; }

/// The number of PEs in the job.
WARPRAIL_INLINE int shmem_n_pes(const warprail::Context& ctx) { return ctx.n_pes; }

/// The error that sticks to the PE, or WARPRAIL_OK. It reads host memory: keep it out of loops.
WARPRAIL_INLINE warprail::Status shmem_status(const warprail::Context& ctx) {
  return warprail::status(ctx.ring);
}

#endif
