// What the programs here ask of CUDA. Under nvcc that is the runtime. Under g++ it is the mock
// driver.
#pragma once

#include <dlfcn.h>
#include <nvshmemx.h>
#include <shmemx.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(...)                                                               \
  do {                                                                           \
    if (!(__VA_ARGS__)) {                                                        \
      fprintf(stderr, "%s:%d: %s is false\n", __FILE__, __LINE__, #__VA_ARGS__); \
      _exit(3);                                                                  \
    }                                                                            \
  } while (0)

namespace app {

#ifdef __CUDACC__
inline void set_device(int ordinal) { CHECK(cudaSetDevice(ordinal) == 0); }
inline int device() {
  int ordinal = -1;
  CHECK(cudaGetDevice(&ordinal) == 0);
  return ordinal;
}
inline void* alloc_device(size_t bytes) {
  void* p = nullptr;
  CHECK(cudaMalloc(&p, bytes) == 0);
  return p;
}
inline void* alloc_managed(size_t bytes) {
  void* p = nullptr;
  CHECK(cudaMallocManaged(&p, bytes) == 0);
  return p;
}
inline void* alloc_pinned(size_t bytes) {
  void* p = nullptr;
  CHECK(cudaMallocHost(&p, bytes) == 0);
  return p;
}
inline void free_device(void* p) { CHECK(cudaFree(p) == 0); }
inline void synchronize() { CHECK(cudaDeviceSynchronize() == 0); }
// Copies between any two kinds of memory, and waits.
inline void copy(void* to, const void* from, size_t bytes) {
  CHECK(cudaMemcpy(to, from, bytes, cudaMemcpyDefault) == 0);
  synchronize();
}
inline void reset() { CHECK(cudaDeviceReset() == 0); }
inline void* new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == 0);
  return stream;
}
inline void synchronize(void* stream) { CHECK(cudaStreamSynchronize((cudaStream_t)stream) == 0); }

static __global__ void dawdle() {
  for (const long long start = clock64(); clock64() - start < 100000000;) continue;
}
// A cudaMemset that, without an open PE, would return long before it runs.
inline void late_memset(void* p, int value, size_t bytes) {
  dawdle<<<1, 1>>>();
  CHECK(cudaMemset(p, value, bytes) == 0);
}
#else
// Calls the mock's function of that name.
template <class... Args>
void mock(const char* name, Args... args) {
  static void* const library = dlopen(getenv("WARPRAIL_LIBCUDA"), RTLD_NOW);
  void* function = dlsym(library, name);
  CHECK(function != nullptr && reinterpret_cast<int (*)(Args...)>(function)(args...) == 0);
}

inline void set_device(int ordinal) {
  uintptr_t context = 0;
  mock("mock_cuInit", 0u);
  mock("mock_cuDevicePrimaryCtxRetain", &context, ordinal);
  mock("mock_cuCtxSetCurrent", context);
}
inline int device() {
  int ordinal = -1;
  mock("mock_cuCtxGetDevice", &ordinal);
  return ordinal;
}
inline void* alloc_device(size_t bytes) {
  void* p = nullptr;
  mock("mock_cuMemAlloc", &p, bytes);
  return p;
}
inline void* alloc_managed(size_t bytes) {
  void* p = nullptr;
  mock("mock_cuMemAllocManaged", &p, bytes, 1u);
  return p;
}
inline void* alloc_pinned(size_t bytes) {
  void* p = nullptr;
  mock("mock_cuMemHostAlloc", &p, bytes, 0u);
  return p;
}
inline void free_device(void* p) { mock("mock_cuMemFree", p); }
inline void synchronize() { mock("mock_cuCtxSynchronize"); }
inline void copy(void* to, const void* from, size_t bytes) {
  mock("mock_cuMemcpy", to, from, bytes);
}
inline void reset() { mock("mock_cuDevicePrimaryCtxReset", device()); }
inline void* new_stream() {
  void* stream = nullptr;
  mock("mock_cuStreamCreateWithPriority", &stream, 1u, 0);
  return stream;
}
inline void synchronize(void*) {}
inline void late_memset(void* p, int value, size_t bytes) {
  mock("mock_cuMemsetD8", p, value, bytes);
}
#endif

inline long read(const long* from) {
  long value;
  copy(&value, from, sizeof value);
  return value;
}

// An error handler that keeps the last message.
inline char failure[4096];
inline void note_failure(int, const char* message, void*) {
  snprintf(failure, sizeof failure, "%s", message);
}

}  // namespace app

// With app::note_failure as the handler: the call fails, with its own name and those words.
#define REFUSES(words, call, ...)                                                           \
  do {                                                                                      \
    app::failure[0] = 0;                                                                    \
    call(__VA_ARGS__);                                                                      \
    if (!strstr(app::failure, #call) || !strstr(app::failure, words)) {                     \
      fprintf(stderr, "%s:%d: got \"%s\", want \"%s\"\n", __FILE__, __LINE__, app::failure, \
              words);                                                                       \
      _exit(3);                                                                             \
    }                                                                                       \
  } while (0)
