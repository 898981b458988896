// Ordinary CUDA calls that wait for the GPU's pending work, most of them with the driver's locks
// held.
#pragma once

#include <functional>
#include <vector>

#include "job.h"

struct Habit {
  const char* name;
  // `busy` is a blocking stream with pending work. `ready` is called just ahead of the CUDA call
  // that blocks. Any thread may call it.
  void (*perform)(cudaStream_t busy, const std::function<void()>& ready);
};

// The first call makes what the habits need.
const std::vector<Habit>& habits();

// The habit of cudaFree.
void free_device_memory(cudaStream_t busy, const std::function<void()>& ready);
