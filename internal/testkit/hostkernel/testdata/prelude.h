// What a host compiler needs to build a kernel. Each thread is a block of its own.
#include <stddef.h>
#include <string.h>

#include <tuple>

#define __global__
#define __device__
#define __grid_constant__
#define __launch_bounds__(...)
#define __shared__ static thread_local

struct dim3 {
  unsigned x, y, z;
};
[[maybe_unused]] static constexpr dim3 threadIdx{0, 0, 0}, blockDim{1, 1, 1};
static thread_local dim3 blockIdx, gridDim;

inline void __syncthreads() {}
inline void __threadfence_system() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

namespace hostkernel {

// Runs one thread of a kernel, whose arguments lie end to end.
template <class... Params>
void enter(void (*kernel)(Params...), unsigned index, unsigned count, const char* args) {
  blockIdx = {index, 0, 0};
  gridDim = {count, 1, 1};
  std::tuple<Params...> values;
  std::apply([&](auto&... v) { ((memcpy(&v, args, sizeof v), args += sizeof v), ...); }, values);
  std::apply(kernel, values);
}

// The size of a parameter, or 0 beyond the last.
template <class... Params>
size_t param_size(void (*)(Params...), size_t i) {
  const size_t sizes[] = {sizeof(Params)..., 0};
  return sizes[i < sizeof...(Params) ? i : sizeof...(Params)];
}

}  // namespace hostkernel

#define HOSTKERNEL_EXPORT(NAME)                                                    \
  extern "C" void NAME##_enter(unsigned index, unsigned count, const char* args) { \
    hostkernel::enter(NAME, index, count, args);                                   \
  }                                                                                \
  extern "C" size_t NAME##_param_size(size_t i) { return hostkernel::param_size(NAME, i); }
