// The host's collective benchmarks, on Open MPI. Start it with mpirun.
#include <mpi.h>
#include <sys/mman.h>

#include <cstring>

#include "cases.h"

namespace {

int me, ranks;
u64 *recvbuf, *sendbuf;

// Huge pages where the kernel gives them, so that the baseline's memory is no worse than a heap.
u64* allocate(u64 words) {
  void* memory =
      mmap(nullptr, 8 * words, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) die("out of memory");
  madvise(memory, 8 * words, MADV_HUGEPAGE);
  return static_cast<u64*>(memory);
}

// The same as `addends` in internal/tool/bench.
struct Addends {
  u64 seed;
  unsigned ranks = 0, weight = 0;

  Addends(u64 seed, int first, int end) : seed(seed) {
    for (int rank = first; rank < end; ++rank) ++ranks, weight += rank % 61 + 1;
  }

  u64 sum(std::uint32_t x) const {
    const float value = ranks * (x & 1023) + weight * ((x >> 10 & 31) + 1);
    std::uint32_t bits;
    std::memcpy(&bits, &value, sizeof bits);
    return bits;
  }

  u64 operator()(u64 i) const { return sum(word(seed, i)) | sum(word(seed, i) >> 32) << 32; }
};

// Calls visit(i, what recvbuf[i] should become) for each word.
template <class Visit>
void expect(const Case& c, u64 number, Visit visit) {
  const u64 words = c.words(), block = c.bytes / 8 / ranks;
  if (c.test == "allreduce") {
    const Addends all(seed_of(number, 0), 0, ranks);
    for (u64 i = 0; i < words; ++i) visit(i, all(i));
    return;
  }
  for (u64 at = 0; at < words; at += block) {
    const int from = at / block % ranks;
    const u64 seed = seed_of(number, from), source = at - from * block + me * block;
    for (u64 i = 0; i < block; ++i) visit(at + i, word(seed, source + i));
  }
}

double trial(const Case& c, u64 number) {
  const bool reduces = c.test == "allreduce", exchanges = c.test == "alltoall";
  if (c.blocks != 0) die("MPI has no kernels: use --initiator host");
  if (!reduces && !exchanges && c.test != "barrier") die("unknown test " + c.test);
  if (exchanges && c.bytes / 8 % ranks != 0) die("the case is for another number of ranks");
  const Addends mine(seed_of(number, 0), me, me + 1);
  const u64 words = c.words(), step = c.bytes / 8;
  for (u64 i = 0; i < words; ++i) sendbuf[i] = reduces ? mine(i) : word(seed_of(number, me), i);
  expect(c, number, [](u64 i, u64 want) { recvbuf[i] = ~want; });
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Barrier(MPI_COMM_WORLD);
  const double start = MPI_Wtime();
  for (u64 i = 0, at = 0; i < c.count; ++i, at += step) {
    if (reduces) {
      MPI_Allreduce(sendbuf + at, recvbuf + at, c.bytes / 4, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    } else if (exchanges) {
      const int n = c.bytes / 4 / ranks;
      MPI_Alltoall(sendbuf + at, n, MPI_FLOAT, recvbuf + at, n, MPI_FLOAT, MPI_COMM_WORLD);
    } else {
      MPI_Barrier(MPI_COMM_WORLD);
    }
  }
  double seconds = MPI_Wtime() - start;
  MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  expect(c, number, [](u64 i, u64 want) {
    if (recvbuf[i] != want) die("wrong data arrived in word " + std::to_string(i));
  });
  return seconds;
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<Case> cases = read_cases(argc, argv);
  MPI_Init(nullptr, nullptr);
  MPI_Comm_rank(MPI_COMM_WORLD, &me);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  recvbuf = allocate(most_words(cases)), sendbuf = allocate(most_words(cases));
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int length = 0;
  MPI_Get_library_version(version, &length);
  measure(cases, std::string(version, std::strcspn(version, ",\n\"\\")), me, trial);
  MPI_Finalize();
}
