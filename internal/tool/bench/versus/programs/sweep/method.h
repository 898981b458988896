// How a case becomes a result, on any library. gorank/method.go and symm_mem.py do the same.
#ifndef WARPRAIL_SWEEP_METHOD_H_
#define WARPRAIL_SWEEP_METHOD_H_

#include <numeric>
#include <stdexcept>

#include "job.h"

constexpr unsigned kMaxCount = 1 << 20;
constexpr unsigned kMaxGrowth = 64;  // of the count, from one trial to the next
constexpr double kCaseRepeats = 40;  // the time for a case, in lengths of a repeat
constexpr double kSilence = 0.25;    // in seconds; after so long, a trial ends with a sign of life
constexpr unsigned kLateMicros = 3000;

// The calls that one graph holds. Counts are powers of two, so a greater count is a multiple of it.
constexpr unsigned kGraphCalls = 64;

// The signal of a trial's i-th round trip. It repeats with a graph, and differs from the one
// before.
HOST_DEVICE inline u64 signal_of(unsigned i) { return i % kGraphCalls + 1; }

struct Trial : SweepCase {
  Recipe recipe;
  unsigned count;
  bool first;  // of its case; it is not timed, and a library may connect or load code in it
};

struct Operands {
  float *target, *source;
};

class Library {
 public:
  virtual ~Library() = default;
  // Loads the operands, and does whatever else must not be timed.
  virtual void prepare(const Trial&) = 0;
  // Makes the calls, and returns when they are complete.
  virtual void run(const Trial&) = 0;
  // The last run's time, for a library that has timed only a part of it.
  virtual double seconds(const Trial&, double whole) { return whole; }
  virtual unsigned wrong_elements(const Trial&) = 0;
};

// All ranks throw it together, so they can go on to the next case.
struct WrongResult : std::runtime_error {
  using runtime_error::runtime_error;
};

class Sweep {
 public:
  Sweep(Job& job, Library& library) : job_(job), library_(library) {}

  void run(const std::string& name) {
    job_.max(0);
    report("\"name\": \"" + name + "\"");
    for (const SweepCase& c : job_.cases) {
      try {
        report(measure(c));
      } catch (const WrongResult& wrong) {
        report(std::string("\"error\": \"") + wrong.what() + "\"");
      }
    }
  }

 private:
  void report(const std::string& fields) {
    reported_ = now();
    if (job_.rank != 0) return;
    std::printf("{%s}\n", fields.c_str());
    std::fflush(stdout);
  }

  // Returns the slowest rank's seconds. With `late`, the last rank starts after the others.
  double trial(const SweepCase& c, unsigned count, bool first = false, bool late = false) {
    const unsigned rank = job_.rank, ranks = job_.ranks;
    const Word calls = Word(count) * (c.interface == kKernel ? kPassCalls : 1);
    const Recipe recipe{c.test, ++seed_, rank, ranks, c.elements, 0, calls};
    const Trial t{c, recipe, count, first};
    library_.prepare(t);
    job_.max(0);
    job_.max(0);  // no rank has slept in this round, so all start together
    if (late && job_.rank == job_.ranks - 1) usleep(kLateMicros);
    const double start = now();
    library_.run(t);
    const double end = now(), seconds = job_.max(library_.seconds(t, end - start));
    if (c.test == kBarrier && job_.max(end < job_.max(start)) != 0) {
      throw WrongResult("a PE left the barrier before another had entered it");
    }
    if (const unsigned wrong = job_.max(library_.wrong_elements(t))) {
      throw WrongResult("wrong data in " + std::to_string(wrong) + " elements of a PE's target");
    }
    if (now() - reported_ > kSilence) report("");
    return seconds;
  }

  // Every rank sees the same times, and so chooses the same counts.
  std::string measure(const SweepCase& c) {
    trial(c, 1, true);
    if (c.test == kBarrier) trial(c, 1, false, true);
    const double length = job_.repeat_seconds;
    unsigned count = 1;
    std::vector<double> samples;
    while (samples.size() < job_.repeats) {
      const double seconds = trial(c, count);
      if (seconds < length / 2 && count < kMaxCount && c.test != kAfterIdle) {
        unsigned growth = 2;
        while (growth < kMaxGrowth && growth * seconds < length) growth *= 2;
        count = std::min(count * growth, kMaxCount);
        samples.clear();
        continue;
      }
      samples.push_back(seconds);
      const double spent = std::accumulate(samples.begin(), samples.end(), 0.0);
      if (samples.size() > 1 && spent > std::max(kCaseRepeats, 4.0 * job_.repeats) * length) break;
    }
    std::ostringstream fields;
    fields << "\"count\": " << count << ", \"seconds\": [";
    for (size_t i = 0; i < samples.size(); ++i) fields << (i ? ", " : "") << samples[i];
    return fields.str() + "]";
  }

  Job& job_;
  Library& library_;
  unsigned seed_ = 0;
  double reported_ = 0;
};

#endif
