// The host's calls on the device heap, for any library that has <nvshmem.h>: the tests of
// `warprail bench versus nvshmem c`. Start it with `warprail run`, and name a folder for its unique
// id in BASELINE_FOLDER.
#include <nvshmem.h>
#include <nvshmemx.h>
#include <unistd.h>

#include <chrono>
#include <fstream>

#include "cases.h"

namespace {

constexpr u64 kCheckedAllocations = 4;
constexpr u64 kMaxBuffer = 128 << 20;  // more than the GPU's cache

int me;
u64 *recvbuf, *sendbuf;

double now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

void must(cudaError_t status) {
  if (status != cudaSuccess) die(std::string("CUDA: ") + cudaGetErrorString(status));
}

void fill(u64* data, u64 words, u64 seed, u64 flip) {
  std::vector<u64> host(words);
  for (u64 i = 0; i < words; ++i) host[i] = word(seed, i) ^ flip;
  must(cudaMemcpy(data, host.data(), 8 * words, cudaMemcpyDefault));
  must(cudaDeviceSynchronize());
}

void check(const u64* data, u64 words, u64 seed) {
  std::vector<u64> host(words);
  must(cudaMemcpy(host.data(), data, 8 * words, cudaMemcpyDefault));
  for (u64 i = 0; i < words; ++i) {
    if (host[i] != word(seed, i)) die("wrong data arrived in word " + std::to_string(i));
  }
}

// The words that a case's puts go round.
u64 words_used(const Case& c) { return std::min(c.words(), std::max(kMaxBuffer, c.bytes) / 8); }

// PE 0 puts to PE 1. Each put has its own source and target, as far as the buffers reach.
double puts_and_quiets(const Case& c, u64* target, u64 seed) {
  const u64 step = c.bytes / 8, words = words_used(c);
  if (me == 0) fill(sendbuf, words, seed, 0);
  if (me == 1) fill(target, words, seed, ~u64{0});
  nvshmem_barrier_all();
  const double start = now();
  for (u64 at = 0; me == 0 && at < c.words(); at += step) {
    nvshmem_putmem(target + at % words, sendbuf + at % words, c.bytes, 1);
    nvshmem_quiet();
  }
  const double seconds = now() - start;
  nvshmem_sync_all();  // which completes nothing
  if (me == 1) check(target, words, seed);
  nvshmem_barrier_all();
  return seconds;
}

u64* allocate(u64 bytes) {
  void* memory = nvshmem_malloc(bytes);
  if (memory == nullptr) die("an allocation has failed");
  return static_cast<u64*>(memory);
}

// A few more allocations follow the timed ones, and each must take a put that fills it.
double allocations(Case c, u64 seed) {
  nvshmem_barrier_all();
  const double start = now();
  for (u64 i = 0; i < c.count; ++i) nvshmem_free(allocate(c.bytes));
  const double seconds = now() - start;
  c.count = 1;
  for (u64 i = 0; i < kCheckedAllocations; ++i) {
    u64* target = allocate(c.bytes);
    puts_and_quiets(c, target, seed + i);
    nvshmem_free(target);
  }
  return seconds;
}

double trial(const Case& c, u64 number) {
  if (c.test == "put-quiet") return puts_and_quiets(c, recvbuf, seed_of(number, 0));
  if (c.test != "malloc-free") die("unknown test " + c.test);
  return allocations(c, seed_of(number, 0));
}

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  if (value == nullptr) die(std::string(name) + " is not set");
  return value;
}

// Rank 0 leaves the id in a file that is named for the launcher's process.
void join() {
  me = std::stoi(setting("WARPRAIL_RANK"));
  int gpus = 0;
  must(cudaGetDeviceCount(&gpus));
  must(cudaSetDevice(me % gpus));
  const std::string path = setting("BASELINE_FOLDER") + "/id" + std::to_string(getppid());
  nvshmemx_uniqueid_t id = NVSHMEMX_UNIQUEID_INITIALIZER;
  char* const bytes = reinterpret_cast<char*>(&id);
  if (me == 0) {
    if (nvshmemx_get_uniqueid(&id) != 0 || !std::ofstream(path).write(bytes, sizeof id).flush()) {
      die("cannot leave a unique id in " + path);
    }
  }
  while (!std::ifstream(path).read(bytes, sizeof id)) usleep(1000);
  nvshmemx_init_attr_t attr = NVSHMEMX_INIT_ATTR_INITIALIZER;
  if (nvshmemx_set_attr_uniqueid_args(me, std::stoi(setting("WARPRAIL_SIZE")), &id, &attr) != 0 ||
      nvshmemx_init_attr(NVSHMEMX_INIT_WITH_UNIQUEID, &attr) != 0) {
    die("the library did not start");
  }
}

}  // namespace

int main(int argc, char** argv) {
  const std::vector<Case> cases = read_cases(argc, argv);
  join();
  u64 bytes = 8;
  for (const Case& c : cases)
    bytes = std::max(bytes, c.test == "put-quiet" ? 8 * words_used(c) : c.bytes);
  recvbuf = allocate(bytes);
  sendbuf = allocate(bytes);
  if (me == 0 && nvshmem_ptr(recvbuf, 1) == nullptr) die("the library has not mapped its peer");
  measure(cases, nvshmem_name(), me, trial);
  nvshmem_free(sendbuf);
  nvshmem_free(recvbuf);
  nvshmem_finalize();
}
