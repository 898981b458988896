// Random traffic beside random habits, on four threads of each PE.
//
// The program cannot deadlock by its own fault, although a thread that is blocked in CUDA also
// blocks the launches of the others:
//
//  - One thread of each PE issues the round's transfers, in the same order on both. A transfer
//    needs only the other PE's calls for that transfer, and CUDA orders work only after earlier
//    work.
//  - Take the first transfer that has not ended. A PE that has yet to issue it has no work pending,
//    so its habits return, and it issues the transfer. The transfer then ends.
//  - No transfer waits for the host calls of the second thread, and those need nothing of CUDA's.
//
// A kernel that fills the GPU is left out: under MPS it could keep out an earlier one of the
// peer's.
#include <unistd.h>

#include <random>
#include <thread>

#include "habits.h"
#include "host_calls.h"
#include "suites.h"
#include "traffic.h"

namespace {

constexpr int kHabitThreads = 2, kHabitsPerThread = 2;

class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  size_t below(size_t n) { return engine_() % n; }

  template <class List>
  auto one_of(const List& list) {
    return list[below(std::size(list))];
  }

  // An even length up to `most`. Short ones are the more likely.
  size_t words(size_t most) { return 2 + 2 * below((most / 2) >> below(13)); }

  void pause() { usleep(below(600)); }

 private:
  std::mt19937_64 engine_;
};

cudaStream_t streams[3];  // the legacy stream, and two blocking ones

// A team's collectives must all be on one stream.
std::vector<Transfer> draw_transfers(Random& random) {
  const cudaStream_t for_collectives = random.one_of(streams);
  std::vector<Transfer> transfers(2 + random.below(kSlots - 1));
  for (Transfer& t : transfers) {
    do t.verb = Verb(random.below(kVerbs));
    while (t.verb == kFullGPUReceives);
    t.memory = Memory(random.below(kMemories));
    t.waiter = int(random.below(2));
    t.words = random.words(kMaxWords);
    t.stream = t.collective() ? for_collectives : random.one_of(streams);
  }
  return transfers;
}

void perform_habits(Random random) {
  for (int i = 0; i < kHabitsPerThread; i++) {
    random.pause();
    const Habit habit = random.one_of(habits());
    habit.perform(random.one_of(streams), [] {});
  }
}

void interleave(uint64_t seed) {
  Random shared(seed), own(pattern(seed, me, 0));
  const std::vector<Transfer> transfers = draw_transfers(shared);
  const HostCall call = shared.one_of(host_calls());
  const size_t call_words = shared.words(kMaxHostWords / 4);
  std::string name = "seed " + std::to_string(seed) + ": " + call.name;
  for (const Transfer& t : transfers) name += "; " + t.name();
  watch(name);

  const Round round(transfers);
  std::vector<std::thread> threads;
  for (int i = 0; i < kHabitThreads; i++) {
    threads.emplace_back(perform_habits, Random(pattern(seed, me, 1 + i)));
  }
  threads.emplace_back([&] {
    Random(pattern(seed, me, 1 + kHabitThreads)).pause();
    call.perform(call_words);
  });
  for (size_t slot = 0; slot < transfers.size(); slot++) {
    if (own.below(2) == 0) own.pause();
    round.issue(slot);
  }
  for (std::thread& thread : threads) thread.join();
  round.verify();
}

}  // namespace

void run_interleavings(uint64_t seed, uint64_t count) {
  CUDA(cudaStreamCreate(&streams[1]));
  CUDA(cudaStreamCreate(&streams[2]));
  prepare_traffic();
  habits();
  host_calls();
  for (uint64_t i = 0; i < count; i++) interleave(seed + i);
}
