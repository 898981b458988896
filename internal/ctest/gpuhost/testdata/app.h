// What the programs here ask of CUDA. Under nvcc that is the runtime, called as code that never
// sees warprail's headers calls it. Under g++ it is the mock driver.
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
#else
#include <dlfcn.h>

// Calls the mock's function of that name.
template <class... Args>
void mock(const char* name, Args... args) {
  static void* const library = dlopen(getenv("WARPRAIL_LIBCUDA"), RTLD_NOW);
  void* function = dlsym(library, name);
  CHECK(function != nullptr && reinterpret_cast<int (*)(Args...)>(function)(args...) == 0);
}

inline void set_device(int ordinal) {
  uintptr_t context = 0;
  mock("mock_cuDevicePrimaryCtxRetain", &context, ordinal);
  mock("mock_cuCtxSetCurrent", context);
}
inline int device() {
  int ordinal = -1;
  mock("mock_cuCtxGetDevice", &ordinal);
  return ordinal;
}
#endif

}  // namespace app
