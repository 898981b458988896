#include <cstring>
#include <thread>
#include <vector>

#include "builtin.h"

static const builtin_kernel* first;

int builtin_add(builtin_kernel* kernel) {
  kernel->next = first;
  first = kernel;
  return true;
}

const builtin_kernel* builtin_find(const char* name) {
  const builtin_kernel* kernel = first;
  while (kernel != nullptr && std::strcmp(kernel->name, name) != 0) kernel = kernel->next;
  return kernel;
}

void builtin_run(const builtin_kernel* kernel, unsigned blocks, const void* argument) {
  std::vector<std::thread> threads;
  for (unsigned block = 0; block < blocks; ++block) {
    threads.emplace_back(kernel->enter, block, blocks, static_cast<const char*>(argument));
  }
  for (std::thread& thread : threads) thread.join();
}
