// Compiles only if driver.h agrees with the toolkit's headers.
#include <cuda.h>
#include <cudaTypedefs.h>

#include <type_traits>

#include "../driver.h"

template <class T, class = void>
constexpr bool kComplete = false;
template <class T>
constexpr bool kComplete<T, std::void_t<decltype(sizeof(T))>> = true;

// A number that two types share if a call passes them alike: enums count as integers, and opaque
// pointers as integers of their size.
template <class T>
constexpr long Shape() {
  using Target = std::remove_cv_t<std::remove_pointer_t<T>>;
  if constexpr (std::is_function_v<Target>) {
    return sizeof(T);
  } else if constexpr (std::is_floating_point_v<T>) {
    return -long{sizeof(T)};
  } else if constexpr (std::is_pointer_v<T> && !std::is_void_v<Target> && kComplete<Target>) {
    return 1000 * Shape<Target>();
  } else {
    return sizeof(T);
  }
}

template <long...>
struct Signature {};
template <class R, class... Params>
Signature<Shape<R>(), Shape<Params>()...> SignatureOf(R (*)(Params...));
template <class A, class B>
constexpr bool kAlike = std::is_same_v<decltype(SignatureOf(A{})), decltype(SignatureOf(B{}))>;

static_assert(!kAlike<int (*)(int*), int (*)(size_t*)> && !kAlike<int (*)(int), int (*)(float)>);

#define CHECK_SYMBOL(name, abi, params) \
  static_assert(kAlike<int(*) params, PFN_##name##_v##abi>, #name);
WR_CU_SYMBOLS(CHECK_SYMBOL)
static_assert(kAlike<wr_driver_version_fn, PFN_cuDriverGetVersion_v2020>);
static_assert(kAlike<wr_proc_address_fn, PFN_cuGetProcAddress_v12000>);

#define CHECK_CONSTANT(name, value) static_assert(name == value, #name);
WR_CU_CONSTANTS(CHECK_CONSTANT)

#define CHECK_FIELD(ours, theirs)                                       \
  static_assert(offsetof(wr_mem_op, ours) ==                            \
                offsetof(CUstreamBatchMemOpParams, writeValue.theirs)); \
  static_assert(offsetof(wr_mem_op, ours) == offsetof(CUstreamBatchMemOpParams, waitValue.theirs));
CHECK_FIELD(operation, operation)
CHECK_FIELD(address, address)
CHECK_FIELD(value, value)
CHECK_FIELD(value, value64)
CHECK_FIELD(flags, flags)
static_assert(sizeof(wr_mem_op) == sizeof(CUstreamBatchMemOpParams));

static_assert(offsetof(wr_location, type) == offsetof(CUmemLocation, type));
static_assert(offsetof(wr_location, id) == offsetof(CUmemLocation, id));
static_assert(offsetof(wr_copy_attributes, order) == offsetof(CUmemcpyAttributes, srcAccessOrder));
static_assert(offsetof(wr_copy_attributes, flags) == offsetof(CUmemcpyAttributes, flags));
static_assert(offsetof(wr_allocation, handle_types) ==
              offsetof(CUmemAllocationProp, requestedHandleTypes));
static_assert(offsetof(wr_allocation, location) == offsetof(CUmemAllocationProp, location));
static_assert(offsetof(wr_allocation, for_rdma) ==
              offsetof(CUmemAllocationProp, allocFlags.gpuDirectRDMACapable));
static_assert(sizeof(wr_launch_attribute) == sizeof(CUlaunchAttribute));
static_assert(offsetof(wr_launch_attribute, value) == offsetof(CUlaunchAttribute, value));
static_assert(offsetof(wr_launch_config, shared) == offsetof(CUlaunchConfig, sharedMemBytes));
static_assert(offsetof(wr_launch_config, stream) == offsetof(CUlaunchConfig, hStream));
static_assert(offsetof(wr_launch_config, attribute_count) == offsetof(CUlaunchConfig, numAttrs));
static_assert(offsetof(wr_access, flags) == offsetof(CUmemAccessDesc, flags));
static_assert(offsetof(wr_copy_2d, from.type) == offsetof(CUDA_MEMCPY2D, srcMemoryType));
static_assert(offsetof(wr_copy_2d, from.device) == offsetof(CUDA_MEMCPY2D, srcDevice));
static_assert(offsetof(wr_copy_2d, to.pitch) == offsetof(CUDA_MEMCPY2D, dstPitch));
static_assert(offsetof(wr_copy_2d, height) == offsetof(CUDA_MEMCPY2D, Height));
