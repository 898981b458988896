// The start of a library that has <nvshmem.h>, and its symmetric heap.
#ifndef WARPRAIL_SWEEP_HEAP_CUH_
#define WARPRAIL_SWEEP_HEAP_CUH_

#include <nvshmem.h>
#include <nvshmemx.h>

#include "device.cuh"

inline void join(Job& job) {
  nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
  if (job.rank == 0 && nvshmemx_get_uniqueid(&id) != 0) die("cannot make a unique id");
  job.broadcast(id);
  nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
  if (nvshmemx_set_attr_uniqueid_args(job.rank, job.ranks, &id, &attr) != 0 ||
      nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attr) != 0) {
    die("the library did not start");
  }
}

// Zeroed symmetric memory, which every rank makes and destroys together.
template <class T>
class Symmetric {
 public:
  explicit Symmetric(size_t elements)
      : data_(static_cast<T*>(nvshmem_calloc(elements, sizeof(T)))) {
    if (data_ == nullptr) die("the device heap is too small");
    must(cudaDeviceSynchronize());
  }
  Symmetric(const Symmetric&) = delete;
  ~Symmetric() { nvshmem_free(data_); }

  T* get() const { return data_; }

 private:
  T* data_;
};

#endif
