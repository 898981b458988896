// What the programs for `warprail bench --baseline` share: their arguments, data and output.
#ifndef WARPRAIL_BASELINES_CASES_H_
#define WARPRAIL_BASELINES_CASES_H_

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

#ifdef __CUDACC__
#define EVERYWHERE __host__ __device__
#else
#define EVERYWHERE
#endif

using u64 = std::uint64_t;

// The same as `word` in internal/tool/bench.
EVERYWHERE inline u64 word(u64 seed, u64 i) {
  const u64 x = (seed + i) * 0x9e3779b97f4a7c15ull;
  return x ^ x >> 32;
}

inline u64 seed_of(u64 trial, int rank) { return (trial << 12 | rank) << 32 | 1; }

[[noreturn]] inline void die(const std::string& why) {
  std::fprintf(stderr, "%s\n", why.c_str());
  std::exit(1);
}

struct Case {
  std::string test;
  u64 bytes, count;
  unsigned blocks, threads, repeats;

  // How many words of an array it uses. A ping-pong has one round that is not timed.
  u64 words() const { return bytes / 8 * (count + (test == "round-trip")); }
};

// Each argument is TEST,BYTES,BLOCKS,THREADS,COUNT,REPEATS.
inline std::vector<Case> read_cases(int argc, char** argv) {
  std::vector<Case> cases;
  for (int i = 1; i < argc; ++i) {
    Case c;
    char test[32];
    if (std::sscanf(argv[i], "%31[^,],%lu,%u,%u,%lu,%u", test, &c.bytes, &c.blocks, &c.threads,
                    &c.count, &c.repeats) != 6) {
      die(std::string("bad case: ") + argv[i]);
    }
    if (c.bytes % 8 != 0) die("this baseline needs sizes that are multiples of 8");
    c.test = test;
    cases.push_back(c);
  }
  return cases;
}

inline u64 most_words(const std::vector<Case>& cases) {
  u64 words = 1;
  for (const Case& c : cases) words = std::max(words, c.words());
  return words;
}

#ifdef NVSHMEM_VENDOR_MAJOR_VERSION
inline std::string nvshmem_name() {
  return "NVSHMEM " + std::to_string(NVSHMEM_VENDOR_MAJOR_VERSION) + "." +
         std::to_string(NVSHMEM_VENDOR_MINOR_VERSION) + "." +
         std::to_string(NVSHMEM_VENDOR_PATCH_VERSION);
}
#endif

// Warms up and times each case. trial(c, number) checks its data, and gives rank 0 the seconds.
template <class Trial>
void measure(const std::vector<Case>& cases, const std::string& name, int rank, Trial trial) {
  u64 trials = 0;
  for (const Case& c : cases) {
    for (int i = 0; i < 2; ++i) trial(c, ++trials);
    std::vector<double> seconds;
    for (unsigned i = 0; i < c.repeats; ++i) seconds.push_back(trial(c, ++trials));
    if (rank != 0) continue;
    std::printf("{\"name\": \"%s\", \"seconds\": [", name.c_str());
    for (unsigned i = 0; i < c.repeats; ++i) std::printf("%s%.9f", i ? ", " : "", seconds[i]);
    std::printf("]}\n");
    std::fflush(stdout);
  }
}

#endif
