// The calls of the tests on words, from the host or a kernel, on any library that has <nvshmem.h>.
#ifndef WARPRAIL_SWEEP_WORDS_H_
#define WARPRAIL_SWEEP_WORDS_H_

#include <nvshmem.h>

#include "operands.h"

// Makes the origin's i-th call, and checks what it fetches. A kernel passes a constant as `test`.
HOST_DEVICE inline __attribute__((always_inline)) void call_on_word(Test test, const Recipe& r,
                                                                    float* target, Word i) {
  const unsigned pe = r.owner(), index = r.word_of(i);
  Word* const word = reinterpret_cast<Word*>(target) + index;
  const Word step = r.step(pe, index), old = (1 + i / kWords) * step;
  bool right = true;
  switch (test) {
    case kAdd:
    case kOwnAdd:
      nvshmem_uint64_atomic_add(word, step, pe);
      break;
    case kFetchAdd:
      right = nvshmem_uint64_atomic_fetch_add(word, step, pe) == old;
      break;
    case kCompareSwap:
      right = nvshmem_uint64_atomic_compare_swap(word, old, old + step, pe) == old;
      break;
    case kG:
      right = nvshmem_uint64_g(word, pe) == step;
      break;
    default:
      nvshmem_uint64_p(word, old + step, pe);
  }
  if (!right) spoil(r, target);
}

#endif
