#include "job.h"

#include <nvshmem.h>
#include <shmem.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <mutex>
#include <thread>

int me, peer;

namespace {

using Clock = std::chrono::steady_clock;

// It is never destroyed, since the watchdog runs on while the process exits.
struct Watched {
  std::mutex mutex;
  std::string name;
  Clock::time_point deadline;
}& watched = *new Watched;

uint64_t* announcements;  // in the host heap

int launchers_rank() { return atoi(getenv("WARPRAIL_RANK")); }

void watchdog() {
  for (bool late = false; !late; usleep(50000)) {
    const std::lock_guard lock(watched.mutex);
    late = Clock::now() > watched.deadline;
  }
  fail(__FILE__, __LINE__, "the case is stuck");
}

}  // namespace

void fail(const char* file, int line, const std::string& why) {
  const std::lock_guard lock(watched.mutex);
  fprintf(stderr, "PE %d, in \"%s\": %s:%d: %s\n", launchers_rank(), watched.name.c_str(),
          basename(file), line, why.c_str());
  _exit(3);
}

void check_cuda(const char* file, int line, cudaError_t status) {
  if (status != cudaSuccess) fail(file, line, cudaGetErrorString(status));
}

void watch(const std::string& name, int seconds) {
  const std::lock_guard lock(watched.mutex);
  if (watched.name.empty()) std::thread(watchdog).detach();
  watched.name = name;
  watched.deadline = Clock::now() + std::chrono::seconds(seconds);
}

void meet(const std::string& name) {
  const auto file_of = [&](int rank) {
    return std::string(getenv("HABITS_FOLDER")) + "/" + name + std::to_string(rank);
  };
  CHECK(std::ofstream(file_of(launchers_rank())).good());
  while (access(file_of(1 - launchers_rank()).c_str(), F_OK) != 0) usleep(1000);
}

void start_cuda() {
  watch("the start", 40);
  CUDA(cudaSetDevice(0));
  meet("started");
}

void start_pe() {
  nvshmem_init();
  CHECK(nvshmem_n_pes() == 2);
  me = nvshmem_my_pe();
  peer = 1 - me;
  announcements = static_cast<uint64_t*>(shmem_malloc(sizeof(uint64_t)));
  CHECK(announcements != nullptr);
}

void announce_block() { nvshmemx_signal_op(announcements, 1, NVSHMEM_SIGNAL_ADD, peer); }

void await_block(int microseconds) {
  static uint64_t awaited;
  nvshmem_signal_wait_until(announcements, NVSHMEM_CMP_GE, ++awaited);
  usleep(microseconds);
}
