// Host calls on the heaps. Each checks its own outcome, and makes no CUDA call of its own.
#pragma once

#include <vector>

#include "job.h"

constexpr size_t kMaxHostWords = 96 * 1024;

struct HostCall {
  const char* name;
  // Both PEs call it with the same length. It ends with a barrier.
  void (*perform)(size_t words);
};

// The first call allocates the buffers, and is collective.
const std::vector<HostCall>& host_calls();

// Each allocates that many bytes, checks that both ends are zero and take a put, and frees them.
void use_device_allocation(size_t bytes);
void use_host_allocation(size_t bytes);
