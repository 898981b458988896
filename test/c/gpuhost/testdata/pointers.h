// Each kind of memory as each argument that can be in any memory.
#include <complex>
#include <vector>

#include "app.h"

namespace pointers {

constexpr int kLength = 3000;  // of each buffer, in longs
using Values = std::vector<long>;

inline Values ramp(long first, size_t n = kLength) {
  Values values(n);
  for (size_t i = 0; i < n; i++) values[i] = first + i;
  return values;
}
inline long first_of(int pe) { return (pe + 1) * 100000L; }

template <class T>
void fill(void* to, const std::vector<T>& values) {
  app::copy(to, values.data(), values.size() * sizeof(T));
}
template <class T = long>
std::vector<T> contents(const void* from, size_t n = kLength) {
  std::vector<T> values(n);
  app::copy(values.data(), from, n * sizeof(T));
  return values;
}

// `mine` is the memory under test, and `heap` is in either heap.
inline void transfers(long* mine, long* heap, void* stream) {
  const int me = shmem_my_pe(), other = 1 - me;
  const auto s = static_cast<cudaStream_t>(stream);
  for (const bool on_stream : {false, true}) {
    for (const size_t n : {1, kLength / 3}) {
      fill(mine, ramp(first_of(me))), fill(heap, Values(kLength));
      shmem_barrier_all();
      if (on_stream) {
        nvshmemx_long_put_on_stream(heap, mine, n, other, s);
        nvshmemx_long_iput_on_stream(heap + n, mine, 2, 3, n < 9 ? n : 9, other, s);
        app::synchronize(stream);
      } else {
        shmem_long_put_nbi(heap, mine, n, other);
        shmem_long_iput(heap + n, mine, 2, 3, n < 9 ? n : 9, other);
      }
      nvshmemx_quiet_on_stream(s), app::synchronize(stream);
      shmem_barrier_all();
      Values want = ramp(first_of(other), n);
      want.resize(kLength);
      for (size_t i = 0; i < n && i < 9; i++) want[n + 2 * i] = first_of(other) + 3 * i;
      CHECK(contents(heap) == want);

      fill(mine, Values(kLength));
      if (on_stream) {
        nvshmemx_long_get_on_stream(mine, heap, n, other, s);
        nvshmemx_long_iget_on_stream(mine + n, heap + n, 3, 2, n < 9 ? n : 9, other, s);
        app::synchronize(stream);
      } else {
        shmem_long_get(mine, heap, n, other);
        shmem_long_iget(mine + n, heap + n, 3, 2, n < 9 ? n : 9, other);
      }
      want = ramp(first_of(me), n);
      want.resize(kLength);
      for (size_t i = 0; i < n && i < 9; i++) want[n + 3 * i] = first_of(me) + 3 * i;
      CHECK(contents(mine) == want);
      shmem_barrier_all();
    }
  }
  fill(mine, ramp(first_of(me))), fill(heap, Values(kLength));
  shmem_barrier_all();
  shmem_long_put_signal(heap + 1, mine, 2, (uint64_t*)heap, 7, SHMEM_SIGNAL_SET, other);
  shmem_signal_wait_until((uint64_t*)heap, SHMEM_CMP_EQ, 7);
  CHECK(contents(heap, 3) == Values{7, first_of(other), first_of(other) + 1});
  shmem_barrier_all();
  shmem_long_atomic_fetch_add_nbi(mine + 1, heap, 1, other);
  shmem_int_atomic_fetch_nbi((int*)(mine + 2), (int*)heap, other);
  shmem_barrier_all();
  CHECK(contents(mine, 4) == Values{first_of(me), 7, 8, first_of(me) + 3});
}

inline void collectives(long* dest, long* source, void* stream) {
  const int me = shmem_my_pe(), n = kLength / 2;
  const shmem_team_t world = SHMEM_TEAM_WORLD;
  const auto joined = [](Values a, const Values& b) {
    return a.insert(a.end(), b.begin(), b.end()), a;
  };
  fill(source, ramp(first_of(me)));
  Values sums = ramp(first_of(0));
  for (int i = 0; i < kLength; i++) sums[i] += first_of(1) + i;
  CHECK(shmem_long_sum_reduce(world, dest, source, kLength) == 0 && contents(dest) == sums);
  CHECK(shmem_long_broadcast(world, dest, source, kLength, 1) == 0 &&
        contents(dest) == ramp(first_of(1)));
  CHECK(shmem_long_fcollect(world, dest, source, n) == 0 &&
        contents(dest) == joined(ramp(first_of(0), n), ramp(first_of(1), n)));
  CHECK(shmem_long_collect(world, dest, source, 1 + me) == 0 &&
        contents(dest, 3) == Values{first_of(0), first_of(1), first_of(1) + 1});
  CHECK(shmem_long_alltoall(world, dest, source, n) == 0 &&
        contents(dest) == joined(ramp(first_of(0) + me * n, n), ramp(first_of(1) + me * n, n)));
  CHECK(nvshmemx_long_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, dest, source, kLength,
                                           static_cast<cudaStream_t>(stream)) == 0);
  app::synchronize(stream);
  CHECK(contents(dest) == sums);

  Values want(kLength, -1);
  fill(dest, want);
  for (int i = 0; i < 200; i++) want[2 * i] = first_of(i / 100) + 3 * (me * 100 + i % 100);
  CHECK(shmem_long_alltoalls(world, dest, source, 2, 3, 100) == 0 && contents(dest) == want);

  using Complex = std::complex<double>;
  fill(source, std::vector<Complex>(5, Complex(1 + me, 2)));
  CHECK(shmem_complexd_sum_reduce(world, (double _Complex*)dest, (double _Complex*)source, 5) == 0);
  CHECK(contents<Complex>(dest, 5) == std::vector<Complex>(5, Complex(3, 4)));
}

inline void waits(long* mine, long* heap, void* stream) {
  long* const values = mine;
  int* const status = (int*)(mine + 4);
  fill(heap, Values{1, 2, 3, 4}), fill(values, Values{1, 9, 3, 4});
  fill(status, std::vector<int>{0, 1, 0, 0});
  size_t* const indices = (size_t*)(mine + 8);
  shmem_long_wait_until_all_vector(heap, 4, status, SHMEM_CMP_EQ, values);
  CHECK(!shmem_long_test_all_vector(heap, 4, nullptr, SHMEM_CMP_EQ, values));
  CHECK(shmem_long_test_any(heap, 4, status, SHMEM_CMP_EQ, 2) == SIZE_MAX);
  CHECK(nvshmem_long_wait_until_any(heap, 4, status, NVSHMEM_CMP_GT, 3) == 3);
  fill(indices, Values(4, -1));
  CHECK(shmem_long_wait_until_some_vector(heap, 4, indices, status, SHMEM_CMP_EQ, values) == 3);
  CHECK(contents(indices, 4) == Values{0, 2, 3, -1});
  nvshmemx_long_wait_until_all_vector_on_stream(heap, 4, status, NVSHMEM_CMP_EQ, values,
                                                static_cast<cudaStream_t>(stream));
  app::synchronize(stream);
}

inline void refusals(long* heap) {
  long* const freed = (long*)app::alloc_device(64 << 20);
  long* const brief = (long*)app::alloc_device(8 * sizeof(long));
  long fine[64] = {};
  app::free_device(freed);
  shmemx_set_error_handler(app::note_failure, nullptr);
  REFUSES("source: ", shmem_long_sum_reduce, SHMEM_TEAM_WORLD, fine, freed, 4);
  REFUSES("still allocated", shmem_long_fcollect, SHMEM_TEAM_WORLD, freed, fine, 4);
  REFUSES("NULL", shmem_long_alltoall, SHMEM_TEAM_WORLD, nullptr, fine, 4);
  REFUSES("NULL", shmem_long_alltoalls, SHMEM_TEAM_WORLD, fine, nullptr, 2, 2, 4);
  REFUSES("allocation ends", shmem_long_broadcast, SHMEM_TEAM_WORLD, brief, fine, 64, 0);
  REFUSES("allocation ends", shmem_long_get, brief, heap, 64, 0);
  REFUSES("NULL", shmem_long_put, heap, nullptr, 1, 0);
  REFUSES("NULL", shmem_long_atomic_fetch_inc_nbi, nullptr, heap, 0);
  REFUSES("not symmetric", shmem_long_put, brief, fine, 1, 0);
  REFUSES("not symmetric", shmem_long_wait_until, brief, SHMEM_CMP_EQ, 0);
  REFUSES("not host memory", shmemx_kernel_context, (warprail_context*)brief);
  REFUSES("not host memory", nvshmem_team_split_strided, NVSHMEM_TEAM_WORLD, 0, 1, 2, nullptr, 0,
          (nvshmem_team_t*)brief);
  REFUSES("NULL", nvshmem_team_split_strided, NVSHMEM_TEAM_WORLD, 0, 1, 2, nullptr, 0, nullptr);
  REFUSES("not host memory", nvshmem_query_thread, (int*)brief);
  REFUSES("not host memory", shmem_ctx_create, 0, (shmem_ctx_t*)brief);
  REFUSES("not host memory", shmem_info_get_name, (char*)brief);
  REFUSES("not host memory", nvshmem_team_get_config, NVSHMEM_TEAM_WORLD,
          (nvshmem_team_config_t*)brief);
  REFUSES("allocation ends", shmem_long_test_some, heap, 64, (size_t*)brief, nullptr, SHMEM_CMP_EQ,
          0);
  REFUSES("minor is NULL", nvshmem_info_get_version, (int*)fine, nullptr);
  REFUSES("not host memory", nvshmemx_get_uniqueid, (nvshmemx_uniqueid_t*)brief);
  shmemx_set_error_handler(nullptr, nullptr);
}

inline void run() {
  app::set_device(0);
  shmem_init();
  const size_t bytes = 2 * kLength * sizeof(long);
  void* const stream = app::new_stream();
  long* const heaps[] = {(long*)shmem_malloc(bytes), (long*)shmemx_malloc_device(bytes)};
  void* const kinds[] = {app::alloc_device(bytes), app::alloc_managed(bytes),
                         app::alloc_pinned(bytes), malloc(bytes),
                         malloc(64 << 20),         shmemx_malloc_device(bytes)};
  for (void* kind : kinds) {
    long* const mine = static_cast<long*>(kind);
    for (long* heap : heaps) transfers(mine, heap, stream), waits(mine, heap, stream);
    collectives(mine, mine + kLength, stream);
  }
  for (long* heap : heaps) refusals(heap);
  shmem_finalize();
}

// With WARPRAIL_GPU=none.
inline void run_without_gpu() {
  shmem_init();
  app::set_device(0);
  long* const heap = (long*)shmem_malloc(64);
  long* const plain = (long*)app::alloc_device(64);
  shmemx_set_error_handler(app::note_failure, nullptr);
  REFUSES("has no GPU", shmem_long_put, heap, plain, 1, 0);
  REFUSES("has no GPU", shmem_long_atomic_fetch_inc_nbi, plain, heap, 0);
  REFUSES("has no GPU", shmem_long_sum_reduce, SHMEM_TEAM_WORLD, plain, heap, 1);
  REFUSES("has no GPU", shmem_long_broadcast, SHMEM_TEAM_WORLD, plain, heap, 1, 0);
  shmem_barrier_all();
  CHECK(*heap == 0);
  shmem_finalize();
}

}  // namespace pointers
