// Collectives that move data.
#include <complex.h>
#include <math.h>
#include <string.h>

#include "calls.h"

int warprail_run(const char* call, const warprail_collective* c) {
  if (c->kind == WARPRAIL_CALL_BARRIER) return warprail_barrier(call, c->team);
  if (c->kind == WARPRAIL_CALL_SYNC) return warprail_sync(call, c->team);
  if (wr_find_team(call, c->team) == NULL) return WARPRAIL_OUT_OF_RANGE;
  return WR_GO(call, goCollective((warprail_collective*)c));
}

int warprail_alltoalls(const char* call, int team, void* dest, const void* source,
                       ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t count, size_t size) {
  if (wr_find_team(call, team) == NULL) return WARPRAIL_OUT_OF_RANGE;
  warprail_collective c = {
      .team = team, .dest = dest, .source = source, .count = count, .size = size};
  return WR_GO(call, goAllToAllStrided(&c, dest_stride, source_stride));
}

#define COMBINE(T, expression)                        \
  for (size_t i = 0; i < count; i++) {                \
    T a, b;                                           \
    memcpy(&a, (char*)into + i * sizeof a, sizeof a); \
    memcpy(&b, (char*)from + i * sizeof b, sizeof b); \
    a = (expression);                                 \
    memcpy((char*)into + i * sizeof a, &a, sizeof a); \
  }

void wr_combine(void* into, void* from, size_t count, size_t size, int type_class, int reduction) {
  const bool sum = reduction == WARPRAIL_REDUCE_SUM;
  if (type_class == WARPRAIL_CLASS_COMPLEX && size == sizeof(float complex)) {
    COMBINE(float complex, a* b)
  } else if (type_class == WARPRAIL_CLASS_COMPLEX) {
    COMBINE(double complex, a* b)
  } else if (sum || reduction == WARPRAIL_REDUCE_PROD) {
    COMBINE(long double, sum ? a + b : a* b)
  } else {
    COMBINE(long double, isnan(a) || (reduction == WARPRAIL_REDUCE_MIN ? a < b : a > b) ? a : b)
  }
}
