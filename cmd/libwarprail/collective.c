// Collectives that move data.
#include <complex.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "calls.h"

int warprail_run(const char* call, const warprail_collective* c) {
  if (c->kind == WARPRAIL_CALL_BARRIER) return warprail_barrier(call, c->team);
  if (c->kind == WARPRAIL_CALL_SYNC) return warprail_sync(call, c->team);
  if (wr_find_team(call, c->team) == NULL) return WARPRAIL_OUT_OF_RANGE;
  return WR_GO(call, goCollective((warprail_collective*)c));
}

static bool on_host(const void* operand) {
  return operand != NULL && !wr_holds(wr.device, (uintptr_t)operand, 0);
}

int warprail_alltoalls(const char* call, int team, void* dest, const void* source,
                       ptrdiff_t dest_stride, ptrdiff_t source_stride, size_t count, size_t size) {
  const wr_team* t = wr_find_team(call, team);
  if (t == NULL) return WARPRAIL_OUT_OF_RANGE;
  const char* fault = NULL;
  char* packed = NULL;
  if (dest_stride < 1 || source_stride < 1) {
    fault = "a stride must be 1 or more";
  } else if (count > 0 && !(on_host(dest) && on_host(source))) {
    fault = "an operand is NULL, or is not host memory";
  } else if ((packed = calloc(count == 0 ? 1 : count, size * (size_t)t->size)) == NULL) {
    fault = "there is no memory for a copy";
  }
  if (fault != NULL) {
    return WR_GO(call, goRefuse(team))
               ?: WR_FAIL(call, WARPRAIL_OUT_OF_RANGE,
                          "%zu elements a PE, with strides %td and %td: %s", count, dest_stride,
                          source_stride, fault);
  }
  const size_t all = count * (size_t)t->size;
  for (size_t i = 0; i < all; i++) {
    memcpy(packed + i * size, (const char*)source + i * size * (size_t)source_stride, size);
  }
  const warprail_collective c = {.kind = WARPRAIL_CALL_ALLTOALL,
                                 .team = team,
                                 .dest = packed,
                                 .source = packed,
                                 .count = count,
                                 .size = size};
  const int code = warprail_run(call, &c);
  for (size_t i = 0; i < all && code == 0; i++) {
    memcpy((char*)dest + i * size * (size_t)dest_stride, packed + i * size, size);
  }
  free(packed);
  return code;
}

#define COMBINE(T, expression)                        \
  for (size_t i = 0; i < count; i++) {                \
    T a, b;                                           \
    memcpy(&a, (T*)into + i, sizeof a);               \
    memcpy(&b, (char*)from + i * sizeof b, sizeof b); \
    ((T*)into)[i] = (expression);                     \
  }

void wr_combine(void* into, void* from, size_t count, size_t size, int type_class, int reduction) {
  const bool sum = reduction == WARPRAIL_REDUCE_SUM;
  if (type_class == WARPRAIL_CLASS_COMPLEX && size == sizeof(float complex)) {
    COMBINE(float complex, sum ? a + b : a* b)
  } else if (type_class == WARPRAIL_CLASS_COMPLEX) {
    COMBINE(double complex, sum ? a + b : a* b)
  } else if (sum || reduction == WARPRAIL_REDUCE_PROD) {
    COMBINE(long double, sum ? a + b : a* b)
  } else {
    COMBINE(long double, isnan(a) || (reduction == WARPRAIL_REDUCE_MIN ? a < b : a > b) ? a : b)
  }
}
