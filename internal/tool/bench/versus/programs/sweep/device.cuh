// What the libraries that work on device memory share: operands, a stream, and graphs of its calls.
#ifndef WARPRAIL_SWEEP_DEVICE_CUH_
#define WARPRAIL_SWEEP_DEVICE_CUH_

#include <cuda_runtime.h>

#include "method.h"

constexpr unsigned kThreads = 512;  // in a block of every kernel

inline void must(cudaError_t status) {
  if (status != cudaSuccess) die(std::string("CUDA: ") + cudaGetErrorString(status));
}

// Makes a GPU current, and returns how many ranks share one.
inline int choose_gpu(const Job& job) {
  int gpus = 0;
  must(cudaGetDeviceCount(&gpus));
  must(cudaSetDevice(job.rank % gpus));
  return (job.ranks + gpus - 1) / gpus;
}

template <class T>
T* allocate_private(size_t elements) {
  T* memory = nullptr;
  must(cudaMalloc(&memory, elements * sizeof(T)));
  return memory;
}

class DeviceLibrary : public Library {
 public:
  explicit DeviceLibrary(const Job& job)
      : private_{allocate_private<float>(job.capacity(false)),
                 allocate_private<float>(job.capacity(false))},
        wrong_(allocate_private<unsigned>(1)) {
    must(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  }

  ~DeviceLibrary() override { drop_graph(); }

  // A case's first trial goes straight to the stream, since a capture cannot connect or load code.
  void prepare(const Trial& t) override {
    if (t.first) drop_graph();
    if (t.interface == kGraph && !t.first) capture(t, std::min(t.count, kGraphCalls));
    load_operands<<<blocks_for(t), kThreads, 0, stream_>>>(t.recipe, operands(t).target,
                                                           operands(t).source);
    synchronize();
  }

  void run(const Trial& t) override {
    if (graph_ != nullptr) {
      for (unsigned i = 0; i < t.count; i += graph_calls_) must(cudaGraphLaunch(graph_, stream_));
    } else if (t.interface == kKernel) {
      launch(t, operands(t));
    } else if (t.interface == kC) {
      for (unsigned i = 0; i < t.count; ++i) call(t, operands(t), i);
    } else {
      for (unsigned i = 0; i < t.count; ++i) post(t, operands(t), i);
    }
    complete(t);
    synchronize();
  }

  unsigned wrong_elements(const Trial& t) override {
    unsigned wrong = 0;
    must(cudaMemsetAsync(wrong_, 0, sizeof wrong, stream_));
    check_target<<<blocks_for(t), kThreads, 0, stream_>>>(t.recipe, operands(t).target, wrong_);
    must(cudaMemcpyAsync(&wrong, wrong_, sizeof wrong, cudaMemcpyDeviceToHost, stream_));
    synchronize();
    return wrong;
  }

 protected:
  // Queues the trial's i-th call on the stream.
  virtual void post(const Trial&, Operands, unsigned i) = 0;

  // Makes the trial's i-th call from the host, and returns when it is complete.
  virtual void call(const Trial& t, Operands o, unsigned i) {
    post(t, o, i);
    synchronize();
  }

  // Queues one kernel that makes all of the trial's calls.
  virtual void launch(const Trial&, Operands) { die("this library has no calls for kernels"); }

  // Queues whatever completes the trial's calls.
  virtual void complete(const Trial&) {}

  void synchronize() {
    must(cudaGetLastError());
    must(cudaStreamSynchronize(stream_));
  }

  cudaStream_t stream_;
  Operands heap_{};  // set by a library that has a symmetric heap

 private:
  static constexpr unsigned kMaxBlocks = 512;

  static unsigned blocks_for(const Trial& t) {
    return std::min(t.elements / kThreads + 1, unsigned{kMaxBlocks});
  }

  Operands operands(const Trial& t) const { return t.symmetric ? heap_ : private_; }

  void capture(const Trial& t, unsigned calls) {
    if (graph_ != nullptr && graph_calls_ == calls) return;
    drop_graph();
    cudaGraph_t graph;
    must(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeRelaxed));
    for (unsigned i = 0; i < calls; ++i) post(t, operands(t), i);
    must(cudaStreamEndCapture(stream_, &graph));
    must(cudaGraphInstantiateWithFlags(&graph_, graph, 0));
    must(cudaGraphDestroy(graph));
    must(cudaGraphUpload(graph_, stream_));
    graph_calls_ = calls;
  }

  void drop_graph() {
    if (graph_ != nullptr) must(cudaGraphExecDestroy(graph_));
    graph_ = nullptr;
  }

  Operands private_;
  unsigned* wrong_;
  cudaGraphExec_t graph_ = nullptr;
  unsigned graph_calls_ = 0;
};

#endif
