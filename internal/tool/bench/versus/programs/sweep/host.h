// What the libraries that work on host memory share.
#ifndef WARPRAIL_SWEEP_HOST_H_
#define WARPRAIL_SWEEP_HOST_H_

#include "method.h"

// Its broadcasts are in place, as MPI's are.
class HostLibrary : public Library {
 public:
  explicit HostLibrary(const Job& job)
      : private_{allocate(job.capacity(false)), allocate(job.capacity(false))} {}

  void prepare(const Trial& t) override {
    Recipe recipe = t.recipe;
    recipe.in_place = 1;
    load(recipe, operands(t).target, operands(t).source, 0, 1);
  }

  void run(const Trial& t) override {
    for (unsigned i = 0; i < t.count; ++i) call(t, operands(t), i);
  }

  unsigned wrong_elements(const Trial& t) override {
    return count_wrong(t.recipe, operands(t).target, 0, 1);
  }

 protected:
  // Makes the trial's i-th call.
  virtual void call(const Trial&, Operands, unsigned i) = 0;

  Operands heap_{};  // set by a library that has a symmetric heap

 private:
  // Huge pages where the kernel gives them, so that this memory is no worse than a heap.
  static float* allocate(size_t elements) {
    const size_t bytes = elements * sizeof(float);
    void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) die("out of memory");
    madvise(memory, bytes, MADV_HUGEPAGE);
    return static_cast<float*>(memory);
  }

  Operands operands(const Trial& t) const { return t.symmetric ? heap_ : private_; }

  Operands private_;
};

#endif
