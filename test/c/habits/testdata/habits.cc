#include "habits.h"

#include "kernels.h"

namespace {

using Ready = const std::function<void()>&;

constexpr size_t kBytes = 128 << 10;

// More than a GPU has hardware queues.
cudaStream_t many_streams[48];
void *scratch, *pinned;

void free_pinned_memory(cudaStream_t, Ready ready) {
  void* memory;
  CUDA(cudaMallocHost(&memory, kBytes));
  ready();
  CUDA(cudaFreeHost(memory));
}

void copy_to_pageable_memory(cudaStream_t, Ready ready) {
  std::vector<char> pageable(16 << 10);
  ready();
  CUDA(cudaMemcpy(pageable.data(), scratch, pageable.size(), cudaMemcpyDefault));
}

void set_memory(cudaStream_t, Ready ready) {
  ready();
  CUDA(cudaMemset(scratch, 1, kBytes));
}

void first_launch(cudaStream_t, Ready ready) {
  ready();
  launch_unloaded(many_streams[0]);
}

// Fills every hardware queue with copies that wait for the busy stream.
void queue_many_streams(cudaStream_t busy, Ready ready) {
  cudaEvent_t event;
  CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  CUDA(cudaEventRecord(event, busy));
  for (cudaStream_t stream : many_streams) {
    CUDA(cudaStreamWaitEvent(stream, event, 0));
    CUDA(cudaMemcpyAsync(scratch, pinned, kBytes, cudaMemcpyDefault, stream));
    CUDA(cudaMemcpyAsync(pinned, scratch, kBytes, cudaMemcpyDefault, stream));
  }
  ready();
  CUDA(cudaDeviceSynchronize());
  CUDA(cudaEventDestroy(event));
}

std::vector<Habit> prepare() {
  CUDA(cudaMalloc(&scratch, kBytes));
  CUDA(cudaMallocHost(&pinned, kBytes));
  for (cudaStream_t& stream : many_streams) {
    CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CUDA(cudaMemcpyAsync(scratch, pinned, kBytes, cudaMemcpyDefault, stream));  // takes a queue
  }
  CUDA(cudaDeviceSynchronize());
  return {{"cudaFree", free_device_memory},        {"cudaFreeHost", free_pinned_memory},
          {"cudaMemcpy", copy_to_pageable_memory}, {"cudaMemset", set_memory},
          {"a first launch", first_launch},        {"many streams", queue_many_streams}};
}

}  // namespace

void free_device_memory(cudaStream_t, Ready ready) {
  void* memory;
  CUDA(cudaMalloc(&memory, 1 << 20));
  ready();
  CUDA(cudaFree(memory));
}

const std::vector<Habit>& habits() {
  static const std::vector<Habit> all = prepare();
  return all;
}
