// cudaDeviceReset at each point of a PE's life.
#include <numeric>
#include <string>
#include <vector>

#include "app.h"

namespace resets {

#ifdef __CUDACC__
static __global__ void send(long* box, long value) {
  nvshmem_long_p(box, value, 1 - nvshmem_my_pe());
}
#endif

// Starts a PE, and uses its heap, its streams and its kernels.
inline long* start(long value) {
  nvshmem_init();
  long* const box = (long*)nvshmem_malloc(sizeof(long));
  void* const stream = app::new_stream();
  const auto s = static_cast<cudaStream_t>(stream);
#ifdef __CUDACC__
  send<<<1, 1, 0, s>>>(box, value);
#else
  nvshmem_long_p(box, value, 1 - nvshmem_my_pe());
#endif
  nvshmemx_barrier_all_on_stream(s);
  app::synchronize(stream);
  CHECK(app::read(box) == value && nvshmem_long_g(box, nvshmem_my_pe()) == value);
  nvshmem_barrier_all();
  return box;
}

// PE 0 resets while its put from the heap is under way.
inline void with_a_pending_put() {
  constexpr size_t kCount = 512 << 10;
  long* const source = (long*)nvshmem_malloc(2 * kCount * sizeof(long));
  long* const dest = source + kCount;
  std::vector<long> sent(kCount), got(kCount);
  std::iota(sent.begin(), sent.end(), 1);
  if (nvshmem_my_pe() == 0) {
    app::copy(source, sent.data(), kCount * sizeof(long));
    nvshmem_long_put_nbi(dest, source, kCount, 1);
    app::reset();
  }
  nvshmem_barrier_all();
  if (nvshmem_my_pe() == 1) {
    app::copy(got.data(), dest, kCount * sizeof(long));
    CHECK(got == sent);
  }
  nvshmem_finalize();
}

inline void run(const std::string& when) {
  app::set_device(0);
  long* const box = start(7);
  nvshmem_team_t team;
  CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 1, 2, nullptr, 0, &team) == 0);
  if (when == "for-finalize") return app::reset();
  if (when == "pending-put") return with_a_pending_put();
  if (when == "between") {
    nvshmem_finalize(), app::reset();
    start(8);
    return nvshmem_finalize();
  }
  // Only PE 0 resets, while PE 1 may have its heap mapped.
  const bool resets = nvshmem_my_pe() == 0;
  if (resets) app::reset();
  if (when == "use" && resets) {
    app::set_device(0);  // a new context, in which the old handles are dangerous
    nvshmem_long_g(box, 0);
  }
  nvshmem_barrier_all();
  nvshmem_team_destroy(team);
  nvshmem_free(box);
  nvshmem_finalize();
  start(9);
  nvshmem_finalize();
}

}  // namespace resets
