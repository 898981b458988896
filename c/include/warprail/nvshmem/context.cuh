// The context and teams that kernels find without an argument. Include <nvshmem.h>.
//
// Each source file has its own copy, so none needs relocatable device code. The files of one
// program or shared library are on one list, and the host fills their copies when the PE opens and
// clears them when it closes. Those are the only CUDA calls here. The table of teams is in the PE's
// directory, which libwarprail writes itself, so a split never waits for the program's context.
#ifndef WARPRAIL_NVSHMEM_CONTEXT_CUH
#define WARPRAIL_NVSHMEM_CONTEXT_CUH

#include <warprail/nvshmem/base.h>

#include <warprail/collective/calls.cuh>
#include <warprail/shmem.cuh>
#include <warprail/shmem/barriers.cuh>

// Each shared library may have a CUDA runtime of its own, which knows only that library's symbols.
#pragma GCC visibility push(hidden)

namespace warprail {
namespace nv {

/// How many PEs around this one have their device heaps in Constants. Under -rdc the Constants
/// of all files share 64 KiB.
constexpr int kNearPEs = 16;

/// All zeros unless the PE is open.
struct Constants {
  Context context;
  Team world;
  // Where the device heaps of the PEs from first_near on were mapped when the PE opened, or 0. The
  // compiler lifts a load of these out of a loop of calls, as it does not one of the directory.
  int first_near;
  detail::u64 near_heaps[kNearPEs + 1];  // the last stands for any other PE
};

// Constant memory is as quick as an argument.
static __constant__ Constants constants;

/// Ends the kernel unless the PE is open, since there is then no PE for an error to stick to.
static __device__ __forceinline__ const Context& context() {
  if (WARPRAIL_RARELY(constants.context.ring.version == 0)) {
    __trap();
    __builtin_unreachable();
  }
  return constants.context;
}

/// context() without its check, which would slow nvshmem_TYPE_p by a tenth. If the PE is not open,
/// the kernel then faults on a null pointer instead.
static __device__ __forceinline__ const Context& bare_context() { return constants.context; }

static __device__ __forceinline__ const Team& team(nvshmem_team_t handle) {
  const unsigned number = min(static_cast<unsigned>(handle), unsigned{WARPRAIL_MAX_TEAMS});
  return detail::directory(bare_context().ring)->teams[number];
}

/// Unlike shmem_ptr, it gives any pointer back for this PE, which need not be mapped.
static __device__ __forceinline__ void* ptr(const void* pointer, int pe) {
  void* mine = const_cast<void*>(pointer);
  return pe == context().my_pe ? mine : shmem_ptr(context(), mine, pe);
}

/// Leaves the status for the host, which ends the job, and ends this thread.
static __device__ __forceinline__ void exit_job(int status) {
  const Ring& ring = context().ring;
  detail::fail(ring, WARPRAIL_OUT_OF_RANGE, WARPRAIL_IN_EXIT, status);
  asm volatile("exit;");
}

/// Keeps one source file's `constants` current. The files form a list, which has one watcher in the
/// library.
class File {
 public:
  File(const void* its_constants, size_t stack_bytes)
      : constants_(its_constants), stack_bytes_(stack_bytes) {
    if (first_ != nullptr) warprail_unwatch(changed);
    next_ = first_;
    first_ = this;
    warprail_watch(changed);
  }

  /// The files of a list are unloaded together.
  ~File() {
    if (first_ != nullptr) warprail_unwatch(changed);
    first_ = nullptr;
  }

  File(const File&) = delete;
  File& operator=(const File&) = delete;

 private:
  static void changed(const Context* context, const Team* world) {
    if (world == nullptr) {  // a reset has zeroed the copies, and a CUDA call would restart the GPU
      for (File* file = first_; file != nullptr; file = file->next_) file->open_ = false;
      return;
    }
    if (context != nullptr && all_open()) return;
    static int gpu;
    int current = 0;
    cudaPointerAttributes state{};
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    cudaThreadExchangeStreamCaptureMode(&mode);
    cudaError_t status = cudaGetDevice(&current);
    if (status == cudaSuccess && context != nullptr) {
      status = cudaPointerGetAttributes(&state, context->ring.device);
      gpu = state.device;
    }
    if (status == cudaSuccess) status = cudaSetDevice(gpu);
    if (status == cudaSuccess) {
      if (context == nullptr) cudaDeviceSynchronize();  // running kernels use the old context
      status = fill_all(context, *world);
      if (current != gpu) cudaSetDevice(current);
    }
    cudaThreadExchangeStreamCaptureMode(&mode);
    // A PE may close after the CUDA runtime has, and then no kernel can follow.
    if (status != cudaSuccess && context != nullptr) {
      warprail_fail("nvshmem.h", WARPRAIL_FAILED, "give kernels their context: %s",
                    cudaGetErrorString(status));
    }
  }

  static bool all_open() {
    const File* file = first_;
    while (file != nullptr && file->open_) file = file->next_;
    return file == nullptr;
  }

  /// Uses a stream that waits for no kernel.
  static cudaError_t fill_all(const Context* context, const Team& world) {
    cudaStream_t stream;
    cudaError_t status = cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    if (status != cudaSuccess) return status;
    Constants values{};
    if (context != nullptr) {
      values.context = *context;
      values.world = world;
      status = read_near_heaps(values, stream);
    }
    for (File* file = first_; file != nullptr && status == cudaSuccess; file = file->next_) {
      status = file->fill(values, context != nullptr, stream);
      // Under -rdc, CUDA learns of a library's symbols only as its last file is initialised. A
      // later call fills this one, and until then its kernels say that they are not ready.
      if (status == cudaErrorInvalidSymbol || status == cudaErrorSymbolNotFound) {
        cudaGetLastError();
        status = cudaSuccess;
      }
    }
    const cudaError_t copied = cudaStreamSynchronize(stream);
    cudaStreamDestroy(stream);
    return status != cudaSuccess ? status : copied;
  }

  /// Copies them from the directory. The kernels of a stale program get none.
  static cudaError_t read_near_heaps(Constants& values, cudaStream_t stream) {
    const Context& context = values.context;
    if (context.ring.version != WARPRAIL_ABI_VERSION) return cudaSuccess;
    const int first = context.my_pe < kNearPEs / 2 ? 0 : context.my_pe - kNearPEs / 2;
    const int count = context.n_pes - first < kNearPEs ? context.n_pes - first : kNearPEs;
    warprail_peer peers[kNearPEs];
    cudaError_t status = cudaMemcpyAsync(peers, context.ring.device->directory.peers + first,
                                         count * sizeof *peers, cudaMemcpyDeviceToHost, stream);
    if (status == cudaSuccess) status = cudaStreamSynchronize(stream);
    if (status != cudaSuccess) return status;
    values.first_near = first;
    for (int i = 0; i < count; ++i) values.near_heaps[i] = peers[i].device & ~1ull;
    return cudaSuccess;
  }

  /// Leaves alone the constants that running kernels may be reading.
  cudaError_t fill(const Constants& values, bool open, cudaStream_t stream) {
    if (open == open_) return cudaSuccess;
    cudaError_t status = open ? reserve_stack() : cudaSuccess;
    if (status != cudaSuccess) return status;
    status = cudaMemcpyToSymbolAsync(constants_, &values, sizeof values, 0, cudaMemcpyHostToDevice,
                                     stream);
    open_ = open && status == cudaSuccess;
    return status;
  }

  /// A launch that has to enlarge the stacks first waits for every running kernel, and one of those
  /// may be waiting for what the host does next.
  cudaError_t reserve_stack() const {
    if (stack_bytes_ == 0) return cudaSuccess;
    size_t reserved = 0;
    const cudaError_t status = cudaDeviceGetLimit(&reserved, cudaLimitStackSize);
    if (status != cudaSuccess || reserved >= stack_bytes_) return status;
    return cudaDeviceSetLimit(cudaLimitStackSize, stack_bytes_);
  }

  static inline File* first_ = nullptr;
  File* next_;
  const void* constants_;
  size_t stack_bytes_;  // that each thread needs, or 0 if CUDA's default of 1 KiB will do
  bool open_ = false;
};

#ifdef __CUDACC_RDC__
static File file(&constants, 2048);  // in relocatable code, each function saves its registers
#else
static File file(&constants, 0);
#endif

}  // namespace nv
}  // namespace warprail

#pragma GCC visibility pop

#endif
