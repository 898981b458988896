// A program's arguments, and the ranks' agreement through a shared file, which takes no call of the
// library under test. sweep/launch.go describes the protocol.
#ifndef WARPRAIL_SWEEP_JOB_H_
#define WARPRAIL_SWEEP_JOB_H_

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include <cstring>
#include <sstream>

#include "../cases.h"
#include "operands.h"

constexpr unsigned kWarps = 256;          // of a grid of 16x512
constexpr unsigned kPassCalls = 1 << 16;  // that a grid makes on words between two quiets

enum Interface { kC, kStream, kGraph, kKernel };

struct SweepCase {
  Test test;
  Interface interface;
  bool symmetric;
  unsigned elements;  // floats in the whole buffer
};

// The same clock in every process.
inline double now() {
  timespec t;
  clock_gettime(CLOCK_MONOTONIC, &t);
  return t.tv_sec + 1e-9 * t.tv_nsec;
}

inline int number_in(const char* variable) {
  const char* value = std::getenv(variable);
  if (value == nullptr) die(std::string(variable) + " is not set");
  return std::stoi(value);
}

class Job {
 public:
  const int rank, ranks;
  double repeat_seconds;
  unsigned repeats;
  std::vector<SweepCase> cases;

  Job(int argc, char** argv, int rank, int ranks) : rank(rank), ranks(ranks) {
    if (argc < 5) die("the arguments are FOLDER SECONDS REPEATS CASE...");
    const std::string path = std::string(argv[1]) + "/shared";
    const int file = open(path.c_str(), O_RDWR);
    void* shared = mmap(nullptr, ranks * sizeof(Slot), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (shared == MAP_FAILED) die("cannot map " + path);
    close(file);
    slots_ = static_cast<Slot*>(shared);
    repeat_seconds = std::stod(argv[2]);
    repeats = std::stoul(argv[3]);
    for (int i = 4; i < argc; ++i) cases.push_back(parse(argv[i]));
  }

  // For a rank that `warprail run` or its supervisor has started.
  Job(int argc, char** argv)
      : Job(argc, argv, number_in("WARPRAIL_RANK"), number_in("WARPRAIL_SIZE")) {}

  // The floats that a source or a target needs, for the cases with that kind of buffer.
  size_t capacity(bool symmetric) const {
    size_t most = 0;
    for (const SweepCase& c : cases) {
      if (c.symmetric == symmetric) most = std::max<size_t>(most, c.elements);
    }
    return most + kGuard;
  }

  // Waits for all ranks, and returns the greatest of their values. A rank is at most one round
  // ahead of another, so two values in a slot are enough.
  double max(double value) {
    ++round_;
    slots_[rank].values[round_ % 2] = value;
    __atomic_store_n(&slots_[rank].round, round_, __ATOMIC_RELEASE);
    const double sleep_from = now() + kSpinSeconds;
    for (int r = 0; r < ranks; ++r) {
      while (__atomic_load_n(&slots_[r].round, __ATOMIC_ACQUIRE) < round_) {
        now() < sleep_from ? sched_yield() : usleep(50);
      }
      value = std::max(value, slots_[r].values[round_ % 2]);
    }
    return value;
  }

  // Gives every rank the bytes of rank 0's object, such as a unique id.
  template <class T>
  void broadcast(T& object) {
    unsigned char* bytes = reinterpret_cast<unsigned char*>(&object);
    for (size_t i = 0; i < sizeof object; ++i) bytes[i] = max(rank == 0 ? bytes[i] : 0);
  }

 private:
  static constexpr double kSpinSeconds = 500e-6;

  struct alignas(64) Slot {
    u64 round;
    double values[2];
  };

  static unsigned next_choice(std::istream& in, const std::vector<std::string>& choices) {
    std::string field;
    std::getline(in, field, ',');
    const auto found = std::find(choices.begin(), choices.end(), field);
    if (found == choices.end()) die("a case has the unknown field " + field);
    return found - choices.begin();
  }

  static SweepCase parse(const char* text) {
    std::istringstream in(text);
    SweepCase c;
    // clang-format off
    c.test = Test(next_choice(in, {
        "barrier", "allreduce", "allgather", "reducescatter", "alltoall", "broadcast", "round-trip", "p",
        "send", "put", "get", "strided-put", "strided-get",
        "warp-put", "warp-put-signal", "warp-get", "warp-round-trip", "after-idle",
        "adjacent-p", "scattered-p", "add", "own-add", "fetch-add", "compare-swap", "g", "quiet", "lock"}));
    // clang-format on
    c.interface = Interface(next_choice(in, {"c", "stream", "graph", "kernel"}));
    c.symmetric = next_choice(in, {"private", "heap"});
    if (!(in >> c.elements)) die(std::string("bad case: ") + text);
    c.elements /= sizeof(float);
    // The size of these tests is that of one call.
    if (c.test >= kWarpPut && c.test <= kWarpGet) c.elements *= kWarps;
    if (c.test >= kAdjacentP) c.elements = kWords * sizeof(Word) / sizeof(float);
    return c;
  }

  Slot* slots_;
  u64 round_ = 0;
};

#endif
