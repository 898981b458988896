#include "host_calls.h"

#include <nvshmem.h>
#include <shmem.h>

namespace {

using Words = std::vector<uint64_t>;

// In the device heap.
struct Buffers {
  uint64_t source[kMaxHostWords], dest[kMaxHostWords];
  uint64_t signal, counter;
} * heap;

uint64_t round_number = 1 << 30;  // apart from the rounds of traffic.h

Words words_of(int pe, size_t count) {
  Words words(count);
  for (size_t i = 0; i < count; i++) words[i] = pattern(round_number, pe, i);
  return words;
}

// Gives both PEs' sources a new pattern.
void renew(size_t words) {
  round_number++;
  nvshmem_uint64_put(heap->source, words_of(me, words).data(), words, me);
  nvshmem_barrier_all();
}

void expect_in_dest(const Words& expected) {
  Words got(expected.size());
  nvshmem_uint64_get(got.data(), heap->dest, got.size(), me);
  CHECK(got == expected);
  nvshmem_barrier_all();
}

void put_from_host(size_t words) {
  round_number++;
  nvshmem_uint64_put(heap->dest, words_of(me, words).data(), words, peer);
  nvshmem_barrier_all();
  expect_in_dest(words_of(peer, words));
}

void put_from_heap(size_t words) {
  renew(words);
  nvshmem_uint64_put_nbi(heap->dest, heap->source, words, peer);
  nvshmem_quiet();
  nvshmem_sync_all();
  expect_in_dest(words_of(peer, words));
}

void get_to_host(size_t words) {
  renew(words);
  Words got(words);
  nvshmem_uint64_get(got.data(), heap->source, words, peer);
  CHECK(got == words_of(peer, words));
  CHECK(nvshmem_uint64_g(heap->source + words - 1, peer) == got.back());
  nvshmem_barrier_all();
}

void get_to_heap(size_t words) {
  renew(words);
  nvshmem_uint64_get(heap->dest, heap->source, words, peer);
  expect_in_dest(words_of(peer, words));
}

void atomics(size_t words) {
  const uint64_t first = pattern(++round_number, me, 0);
  nvshmem_uint64_atomic_set(&heap->counter, first, peer);
  nvshmem_fence();
  CHECK(nvshmem_uint64_atomic_fetch_add(&heap->counter, words, peer) == first);
  CHECK(nvshmem_uint64_atomic_compare_swap(&heap->counter, first + words, 7, peer) ==
        first + words);
  nvshmem_barrier_all();
  CHECK(nvshmem_uint64_g(&heap->counter, me) == 7);
  nvshmem_barrier_all();
}

void signals_and_waits(size_t words) {
  renew(words);
  const uint64_t value = 2 * round_number;
  nvshmem_uint64_put_signal(heap->dest, heap->source, words, &heap->signal, value,
                            NVSHMEM_SIGNAL_SET, peer);
  CHECK(nvshmem_signal_wait_until(&heap->signal, NVSHMEM_CMP_EQ, value) == value);
  expect_in_dest(words_of(peer, words));
  nvshmemx_signal_op(&heap->signal, 1, NVSHMEM_SIGNAL_ADD, peer);
  nvshmem_uint64_wait_until(&heap->signal, NVSHMEM_CMP_EQ, value + 1);
  nvshmem_barrier_all();
}

void all_reduce(size_t words) {
  renew(words);
  CHECK(nvshmem_uint64_sum_reduce(NVSHMEM_TEAM_WORLD, heap->dest, heap->source, words) == 0);
  Words sums = words_of(0, words);
  for (size_t i = 0; i < words; i++) sums[i] += pattern(round_number, 1, i);
  expect_in_dest(sums);
}

// The team has the PEs in reverse.
void split(size_t words) {
  renew(words);
  nvshmem_team_t team;
  CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 1, -1, 2, nullptr, 0, &team) == 0);
  CHECK(nvshmem_uint64_broadcast(team, heap->dest, heap->source, words, 0) == 0);
  nvshmem_team_destroy(team);
  expect_in_dest(words_of(1, words));
}

void use_allocation(void* memory, size_t bytes) {
  CHECK(memory != nullptr);
  round_number++;
  uint64_t* const first = static_cast<uint64_t*>(memory);
  for (uint64_t* word : {first, first + bytes / 8 - 1}) {
    CHECK(nvshmem_uint64_g(word, peer) == 0);
    nvshmem_uint64_p(word, pattern(round_number, me, 0), peer);
    nvshmem_barrier_all();
    CHECK(nvshmem_uint64_g(word, me) == pattern(round_number, peer, 0));
  }
  nvshmem_free(memory);
}

// An allocation has 1 KiB for each word, so each new greatest length makes its heap grow.
std::vector<HostCall> prepare() {
  heap = static_cast<Buffers*>(nvshmem_calloc(1, sizeof(Buffers)));
  CHECK(heap != nullptr);
  return {{"a put from the host", put_from_host},
          {"a put from the heap", put_from_heap},
          {"a get to the host", get_to_host},
          {"a get to the heap", get_to_heap},
          {"atomics", atomics},
          {"signals and waits", signals_and_waits},
          {"the host's all-reduce", all_reduce},
          {"a team's split and end", split},
          {"a device allocation", [](size_t words) { use_device_allocation(words << 10); }},
          {"a host allocation", [](size_t words) { use_host_allocation(words << 10); }}};
}

}  // namespace

void use_device_allocation(size_t bytes) { use_allocation(nvshmem_calloc(bytes, 1), bytes); }

void use_host_allocation(size_t bytes) { use_allocation(shmem_calloc(bytes, 1), bytes); }

const std::vector<HostCall>& host_calls() {
  static const std::vector<HostCall> all = prepare();
  return all;
}
