// The kernels that know nothing of warprail, like those of any other library.
#include <array>
#include <atomic>
#include <utility>

#include "kernels.h"

namespace {

constexpr int kFullBlock = 512;  // divides the threads of an SM in every architecture
constexpr uint64_t kMillisecond = 1000000, kLongestSpin = 20000 * kMillisecond;

__device__ uint64_t now_ns() {
  uint64_t ns;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(ns));
  return ns;
}

__global__ void fill(uint64_t* to, size_t words, uint64_t round, int pe) {
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < words; i += gridDim.x * blockDim.x) {
    to[i] = pattern(round, pe, i);
  }
}

// The bound on registers lets its blocks take every thread of an SM.
__global__ void __maxnreg__(32) on_all_sms(Signal signal, Move copy) {
  if (threadIdx.x == 0) {
    const volatile uint64_t* word = signal.word;
    for (const uint64_t end = now_ns() + kLongestSpin; *word != signal.value && now_ns() < end;) {
      __nanosleep(1000);
    }
    __threadfence_system();
  }
  __syncthreads();
  if (blockIdx.x != 0) return;
  for (size_t i = threadIdx.x; i < copy.words; i += blockDim.x) copy.to[i] = copy.from[i];
}

__global__ void gated(Gate* gate, uint64_t ns) {
  gate->entered = 1;
  __threadfence_system();
  for (const uint64_t end = now_ns() + ns; !gate->open && now_ns() < end;) __nanosleep(1000);
}

template <int kNumber>
__global__ void empty() {}

template <int... kNumbers>
std::array<void (*)(), sizeof...(kNumbers)> empty_kernels(std::integer_sequence<int, kNumbers...>) {
  return {empty<kNumbers>...};
}

}  // namespace

void launch_fill(uint64_t* to, size_t words, uint64_t round, cudaStream_t stream) {
  fill<<<16, 256, 0, stream>>>(to, words, round, me);
  CUDA(cudaGetLastError());
}

void launch_on_all_sms(Signal signal, Move copy, cudaStream_t stream) {
  int sms = 0, threads = 0;
  CUDA(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
  CUDA(cudaDeviceGetAttribute(&threads, cudaDevAttrMaxThreadsPerMultiProcessor, 0));
  on_all_sms<<<sms*(threads / kFullBlock), kFullBlock, 0, stream>>>(signal, copy);
  CUDA(cudaGetLastError());
}

void launch_gated(Gate* gate, int milliseconds, cudaStream_t stream) {
  gated<<<1, 1, 0, stream>>>(gate, milliseconds * kMillisecond);
  CUDA(cudaGetLastError());
}

void launch_unloaded(cudaStream_t stream) {
  static const auto kernels = empty_kernels(std::make_integer_sequence<int, 256>());
  static std::atomic<size_t> launched;
  const auto kernel = reinterpret_cast<const void*>(kernels[launched++ % kernels.size()]);
  CUDA(cudaLaunchKernel(kernel, dim3(1), dim3(1), nullptr, 0, stream));
}
