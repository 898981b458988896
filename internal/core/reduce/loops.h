// Vectorised loops with the results that package reduce documents.
#ifndef WARPRAIL_REDUCE_LOOPS_H_
#define WARPRAIL_REDUCE_LOOPS_H_

#include <stdbool.h>
#include <stddef.h>

enum { kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kF16, kBF16, kF32, kF64 };
enum { kSum, kProduct, kMin, kMax, kAnd, kOr, kXor };
enum { kWiden, kWidenAndAdd, kWidenAndMultiply, kRoundToNarrow };

#pragma GCC visibility push(hidden)  // from users of the C library

bool warprail_reduce_has_avx2(void);

// Sets dst to a op b. avx2 may be true only if warprail_reduce_has_avx2() is.
void warprail_reduce(char* dst, const char* a, const char* b, size_t bytes, int type, int op,
                     bool avx2);

// Makes one of the steps between `count` floats and as many 16-bit floats. Only kRoundToNarrow
// writes the latter.
void warprail_convert(char* wide, char* narrow, size_t count, int type, int step, bool avx2);

// Divides each element by a positive number. The type is no 16-bit float.
void warprail_divide(char* dst, size_t bytes, int type, int divisor);

#pragma GCC visibility pop

#endif  // WARPRAIL_REDUCE_LOOPS_H_
