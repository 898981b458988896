#include "traffic.h"

#include <nvshmemx.h>

#include "kernels.h"

namespace {

constexpr size_t kGuardWords = 8;  // after a destination; they must stay 0

// Slot i's source starts at word i, so the slots differ in data and alignment.
struct Buffers {
  uint64_t source[kMaxWords + kSlots];
  uint64_t dest[kSlots][kMaxWords + kGuardWords];
};

Buffers* buffers[kMemories];
uint64_t* signals;
uint64_t rounds;
nvshmem_team_t team;  // of the streams' collectives, which may overlap the host's on the world

uint64_t* source(Memory memory, size_t slot) { return buffers[memory]->source + slot; }
uint64_t* dest(Memory memory, size_t slot) { return buffers[memory]->dest[slot]; }

bool receives(Verb verb) { return verb <= kFullGPUReceives; }
bool puts(Verb verb) { return verb == kKernelPuts || verb == kStreamPuts; }

}  // namespace

std::string Transfer::name() const {
  const char* verbs[kVerbs] = {
      "a kernel's wait", "a stream's wait", "a full GPU's wait", "a kernel's put", "a kernel's get",
      "a stream's put",  "a stream's get",  "an all-reduce",     "an all-gather",  "a broadcast"};
  const char* memories[kMemories] = {"the heap", "a cudaMalloc buffer", "a registered buffer"};
  return std::string(verbs[verb]) + " with " + memories[memory];
}

void prepare_traffic() {
  buffers[kHeap] = static_cast<Buffers*>(nvshmem_malloc(sizeof(Buffers)));
  signals = static_cast<uint64_t*>(nvshmem_calloc(kSlots, sizeof(uint64_t)));
  CHECK(buffers[kHeap] != nullptr && signals != nullptr);
  CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 1, 2, nullptr, 0, &team) == 0);
  CUDA(cudaMalloc(&buffers[kUnregistered], sizeof(Buffers)));
  CUDA(cudaMalloc(&buffers[kRegistered], sizeof(Buffers)));
  CHECK(nvshmemx_buffer_register(buffers[kRegistered], sizeof(Buffers)) == 0);
}

Round::Round(std::vector<Transfer> transfers)
    : transfers_(std::move(transfers)), number_(++rounds) {
  CHECK(transfers_.size() <= kSlots);
  for (Buffers* each : buffers) {
    launch_fill(each->source, std::size(each->source), number_, nullptr);
    CUDA(cudaMemsetAsync(each->dest, 0, sizeof each->dest, nullptr));
  }
  CUDA(cudaDeviceSynchronize());
  nvshmem_barrier_all();
}

void Round::issue(size_t slot) const {
  if (transfers_[slot].collective()) return issue_collective(slot);
  if (transfers_[slot].waiter == me) return issue_as_waiter(slot);
  issue_as_other(slot);
}

void Round::issue_as_waiter(size_t slot) const {
  const Transfer& t = transfers_[slot];
  const Signal signal = {signals + slot, number_};
  // What the heap holds just after the signal is copied aside, and that copy is checked.
  const Move copy = {dest(kUnregistered, slot), dest(kHeap, slot), t.words};
  const Move put = {dest(kHeap, slot), source(t.memory, slot), t.words};
  const Move get = {dest(t.memory, slot), source(kHeap, slot), t.words};
  if (t.verb == kKernelReceives) return launch_await_and_copy(signal, copy, t.stream);
  if (t.verb == kFullGPUReceives) return launch_on_all_sms(signal, copy, t.stream);
  if (t.verb == kKernelPuts) return launch_await_and_put(signal, put, t.stream);
  if (t.verb == kKernelGets) return launch_await_and_get(signal, get, t.stream);

  nvshmemx_signal_wait_until_on_stream(signal.word, NVSHMEM_CMP_EQ, signal.value, t.stream);
  if (t.verb == kStreamReceives) {
    launch_await_and_copy(signal, copy, t.stream);
  } else if (t.verb == kStreamPuts) {
    nvshmemx_uint64_put_on_stream(put.to, put.from, t.words, peer, t.stream);
    nvshmemx_quiet_on_stream(t.stream);
  } else {
    nvshmemx_uint64_get_on_stream(get.to, get.from, t.words, peer, t.stream);
  }
}

void Round::issue_as_other(size_t slot) const {
  const Transfer& t = transfers_[slot];
  const Signal signal = {signals + slot, number_};
  const Move put = {dest(kHeap, slot), source(t.memory, slot), t.words};
  if (t.verb == kKernelReceives) {
    launch_send(put, signal, t.stream);
  } else if (t.verb == kStreamReceives) {
    nvshmemx_uint64_put_signal_on_stream(put.to, put.from, t.words, signal.word, signal.value,
                                         NVSHMEM_SIGNAL_SET, peer, t.stream);
  } else if (t.verb == kFullGPUReceives) {
    nvshmem_uint64_put_signal(put.to, put.from, t.words, signal.word, signal.value,
                              NVSHMEM_SIGNAL_SET, peer);
  } else {
    nvshmemx_signal_op(signal.word, signal.value, NVSHMEM_SIGNAL_SET, peer);
  }
}

void Round::issue_collective(size_t slot) const {
  const Transfer& t = transfers_[slot];
  uint64_t *to = dest(t.memory, slot), *from = source(t.memory, slot);
  if (t.verb == kStreamReduces) {
    CHECK(nvshmemx_uint64_sum_reduce_on_stream(team, to, from, t.words, t.stream) == 0);
  } else if (t.verb == kStreamGathers) {
    CHECK(nvshmemx_uint64_fcollect_on_stream(team, to, from, t.words / 2, t.stream) == 0);
  } else {
    CHECK(nvshmemx_uint64_broadcast_on_stream(team, to, from, t.words, 1 - t.waiter, t.stream) ==
          0);
  }
}

void Round::verify() const {
  CUDA(cudaDeviceSynchronize());
  nvshmem_barrier_all();
  for (size_t slot = 0; slot < transfers_.size(); slot++) verify(slot);
}

void Round::verify(size_t slot) const {
  const Transfer& t = transfers_[slot];
  const int target = puts(t.verb) ? 1 - t.waiter : t.waiter;
  if (!t.collective() && me != target) return;
  const Memory memory = receives(t.verb) ? kUnregistered : puts(t.verb) ? kHeap : t.memory;
  std::vector<uint64_t> got(t.words + kGuardWords);
  CUDA(cudaMemcpy(got.data(), dest(memory, slot), 8 * got.size(), cudaMemcpyDefault));
  for (size_t i = 0; i < got.size(); i++) {
    if (got[i] == (i < t.words ? expected(slot, i) : 0)) continue;
    fail(__FILE__, __LINE__,
         t.name() + ", of " + std::to_string(t.words) + " words: word " + std::to_string(i) +
             " is wrong, with " + std::to_string(got[i]));
  }
}

uint64_t Round::expected(size_t slot, size_t i) const {
  const Transfer& t = transfers_[slot];
  const auto sent = [&](int pe, size_t word) { return pattern(number_, pe, slot + word); };
  if (t.verb == kStreamReduces) return sent(0, i) + sent(1, i);
  if (t.verb == kStreamGathers) return sent(int(i / (t.words / 2)), i % (t.words / 2));
  return sent(puts(t.verb) ? t.waiter : 1 - t.waiter, i);
}
