// What a kernel does after a failure, where its caller looks at no status.
#ifndef WARPRAIL_DETAIL_END_OF_JOB_CUH
#define WARPRAIL_DETAIL_END_OF_JOB_CUH

#include <warprail/detail/error.cuh>

namespace warprail {
namespace detail {

/// Keeps the kernel from ending as if all had gone well, while the host prints the error that
/// sticks to the PE and ends the job. It gives true if the process is exiting, and may be waiting
/// for its kernels. It gives false after 5 s, since a host with an error handler does not end the
/// job.
WARPRAIL_INLINE bool await_end_of_job(const warprail_ring& ring) {
  for (const u64 end = now_ns() + 5000000000; beyond(end, now_ns()); sleep_ns(1000000)) {
    if (cached_sticky_error(ring, now_ns()) == WARPRAIL_CLOSED) return true;
  }
  return false;
}

}  // namespace detail
}  // namespace warprail

#endif
