// Waits, tests and locks. Where every PE is mapped, a wait enters Go only to sleep.
#include <sched.h>
#include <string.h>
#include <time.h>

#include "calls.h"
#include "pointer.h"

static int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}

int64_t wr_waited_ns(const wr_patience* patience) {
  return patience->since == 0 ? 0 : now_ns() - patience->since;
}

bool wr_pause(wr_patience* patience) {
  enum { kLooksPerYield = 128 };
  if (wr.spins && ++patience->looks < kLooksPerYield) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
    return true;
  }
  const int64_t now = now_ns();
  if (patience->since == 0) patience->since = now;
  if (now - patience->since >= wr.awake_ns || WR_LOAD(wr.troubled) != 0) return false;
  sched_yield();  // the system may have put the peer on this core
  patience->looks = 0;
  return true;
}

// Gives a word whose order as an unsigned number is that of the element.
static uint64_t ordered(uint64_t bits, const warprail_condition* c) {
  return (bits << (64 - 8 * c->size)) ^ (uint64_t)(c->is_signed != 0) << 63;
}

static uint64_t word_at(const void* words, size_t i, size_t size) {
  return size == 8   ? WR_LOAD((const uint64_t*)words + i)
         : size == 4 ? WR_LOAD((const uint32_t*)words + i)
                     : WR_LOAD((const uint16_t*)words + i);
}

static bool accepts(const warprail_condition* c, size_t i, uint64_t* seen) {
  const uint64_t word = ordered(*seen = word_at(c->words, i, c->size), c);
  const uint64_t value = ordered(word_at(c->values, c->each ? i : 0, c->size), c);
  switch (c->cmp) {
    case WARPRAIL_EQ:
      return word == value;
    case WARPRAIL_NE:
      return word != value;
    case WARPRAIL_GT:
      return word > value;
    case WARPRAIL_GE:
      return word >= value;
    case WARPRAIL_LT:
      return word < value;
    default:
      return word <= value;
  }
}

// Counts the searches for any word that have found one. Threads may lose each other's counts.
static uint64_t any_found;

// Picks the word at which a search for any begins, so that one which stays true does not hide the
// others. It is pseudo-random: calls on other arrays or conditions can fall into step with a
// cursor.
static size_t random_start(size_t count) {
  const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  uint64_t bits = WR_LOAD(&any_found);
  for (int round = 0; round < 3; round++) bits = (bits ^ bits >> 32) * golden_ratio;
  return (size_t)((unsigned __int128)bits * count >> 64);
}

size_t wr_look(const warprail_condition* c, bool* met, uint64_t* seen) {
  size_t found = 0, included = 0, i = 0;
  if (c->which == WARPRAIL_ANY && c->count > 1) i = random_start(c->count);
  for (size_t n = 0; n < c->count; n++, i = i + 1 == c->count ? 0 : i + 1) {
    if (c->skip != NULL && c->skip[i] != 0) continue;
    included++;
    if (!accepts(c, i, seen)) {
      if (c->which == WARPRAIL_ALL) return *met = false;
    } else if (c->which == WARPRAIL_ANY) {
      __atomic_store_n(&any_found, WR_LOAD(&any_found) + 1, __ATOMIC_RELAXED);
      return *met = true, i;
    } else if (c->which == WARPRAIL_SOME) {
      c->indices[found++] = i;
    }
  }
  *met = c->which == WARPRAIL_ALL || found > 0 || included == 0;
  return c->which == WARPRAIL_ALL ? 1 : c->which == WARPRAIL_ANY ? SIZE_MAX : found;
}

uint64_t wr_aim_condition(const char* call, const warprail_condition* c) {
  const uint64_t address = wr_aim_words(call, c->words, c->count, c->size, wr.rank);
  if (address == WR_NOWHERE) return WR_NOWHERE;
  if (c->cmp < WARPRAIL_EQ || c->cmp > WARPRAIL_LE) {
    warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "%d is not a comparison", c->cmp);
    return WR_NOWHERE;
  }
  if (c->count > 0 && (c->values == NULL || (c->which == WARPRAIL_SOME && c->indices == NULL))) {
    warprail_fail(call, WARPRAIL_OUT_OF_RANGE, "the values or the indices are NULL");
    return WR_NOWHERE;
  }
  return address;
}

// After a failure it gives what a test does that has found nothing.
static size_t await(const char* call, const warprail_condition* c, bool once, uint64_t* seen) {
  size_t result = c->which == WARPRAIL_ANY ? SIZE_MAX : 0;
  const size_t failed = result;
  const uint64_t address = wr_aim_condition(call, c);
  if (address == WR_NOWHERE) return failed;
  const bool on_device = (address & WR_DEVICE_BIT) != 0;
  for (wr_patience patience = {0}; !on_device;) {
    bool met;
    result = wr_look(c, &met, seen);
    if (met) return result;
    if (once && !wr.spins) sched_yield();  // its caller is likely to spin
    if (!wr.whole) break;
    if (once && WR_LOAD(wr.troubled) == 0) return result;
    if (once || !wr_pause(&patience)) break;
  }
  const int code = WR_GO(call, goWait((warprail_condition*)c, on_device, once, &result, seen));
  return code == 0 ? result : failed;
}

size_t warprail_wait(const char* call, const warprail_condition* condition) {
  if (!wr_arrays_on_host(condition)) return wr_look_through_host(call, condition, warprail_wait);
  uint64_t seen;
  return await(call, condition, false, &seen);
}

size_t warprail_test(const char* call, const warprail_condition* condition) {
  if (!wr_arrays_on_host(condition)) return wr_look_through_host(call, condition, warprail_test);
  uint64_t seen;
  return await(call, condition, true, &seen);
}

uint64_t warprail_signal_wait(const char* call, const uint64_t* word, int cmp, uint64_t value) {
  const warprail_condition c = {.words = word, .count = 1, .size = 8, .cmp = cmp, .values = &value};
  uint64_t seen = 0;
  return await(call, &c, false, &seen) != 0 ? seen : warprail_failed_wait_value(cmp, value);
}

uint64_t warprail_signal_fetch(const char* call, const uint64_t* word) {
  return warprail_signal_wait(call, word, WARPRAIL_GE, 0);
}
