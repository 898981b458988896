// Waits and tests, which are internal/core's. A call to Go would show in the round trip between
// mapped PEs, so host words are first read here, and polled for a bounded time. Sleeping, progress,
// timeouts and errors are left to Go.
#include <sched.h>
#include <time.h>

#include "calls.h"
#include "pointer.h"

static int64_t now_ns(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000ll + now.tv_nsec;
}

bool wr_pause(wr_spin* spin) {
  enum { kPollsPerYield = 128 };
  if (wr.polling.has_core && ++spin->polls < kPollsPerYield) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
    return true;
  }
  const int64_t now = now_ns();
  if (spin->since == 0) spin->since = now;
  if (now - spin->since >= wr.polling.limit_ns || wr_has_error(&wr.engine)) return false;
  sched_yield();  // the system may have put the peer on this core
  spin->polls = 0;
  return true;
}

// Gives a word whose order as an unsigned number is that of the element.
static inline uint64_t ordered(uint64_t bits, const warprail_condition* c) {
  return (bits << (64 - 8 * c->size)) ^ (uint64_t)(c->is_signed != 0) << 63;
}

static inline uint64_t load_word(const void* words, size_t i, size_t size) {
  return size == 8   ? WR_LOAD((const uint64_t*)words + i)
         : size == 4 ? WR_LOAD((const uint32_t*)words + i)
                     : WR_LOAD((const uint16_t*)words + i);
}

// Reads word i of a condition into `seen`, and gives whether it compares as asked.
static inline __attribute__((always_inline)) bool word_meets(const warprail_condition* c, size_t i,
                                                             uint64_t* seen) {
  *seen = load_word(c->words, i, c->size);
  const uint64_t word = ordered(*seen, c);
  const uint64_t value = ordered(load_word(c->values, c->each ? i : 0, c->size), c);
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

uint64_t wr_resolve_condition(const char* call, const warprail_condition* c) {
  const uint64_t address = wr_resolve_words(call, c->words, c->count, c->size, wr.job.rank);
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

// Whether the CPU can use a condition's words, values, mask and indices.
static bool is_on_host(const warprail_condition* c, uint64_t address) {
  return (address & WR_DEVICE_BIT) == 0 && (!c->each || wr_on_host(c->values)) &&
         (c->skip == NULL || wr_on_host(c->skip)) &&
         (c->which != WARPRAIL_SOME || wr_on_host(c->indices));
}

// The result of a test that has found nothing, and of any call that fails.
static size_t not_found(const warprail_condition* c) {
  return c->which == WARPRAIL_ANY ? SIZE_MAX : 0;
}

// Counts the searches for any word that have found one. Threads may lose each other's counts.
static uint64_t any_found;

// Picks the word at which a search for any begins, so that one which stays true does not hide the
// others. It is pseudo-random: calls on other arrays could fall into step with a cursor.
static size_t random_start(size_t count) {
  const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
  uint64_t bits = WR_LOAD(&any_found);
  for (int round = 0; round < 3; round++) bits = (bits ^ bits >> 32) * golden_ratio;
  return (size_t)((unsigned __int128)bits * count >> 64);
}

// Reads the words once, and gives whether the condition is met. If so, it sets the call's result.
static bool look(const warprail_condition* c, size_t* result, uint64_t* seen) {
  size_t found = 0, included = 0;
  size_t i = c->which == WARPRAIL_ANY ? random_start(c->count) : 0;
  for (size_t n = 0; n < c->count; n++, i = i + 1 == c->count ? 0 : i + 1) {
    if (c->skip != NULL && c->skip[i] != 0) continue;
    included++;
    if (!word_meets(c, i, seen)) {
      if (c->which == WARPRAIL_ALL) return false;
    } else if (c->which == WARPRAIL_ANY) {
      __atomic_store_n(&any_found, WR_LOAD(&any_found) + 1, __ATOMIC_RELAXED);
      *result = i;
      return true;
    } else if (c->which == WARPRAIL_SOME) {
      c->indices[found++] = i;
    }
  }
  *result = c->which == WARPRAIL_ALL ? 1 : c->which == WARPRAIL_ANY ? SIZE_MAX : found;
  return c->which == WARPRAIL_ALL || found > 0 || included == 0;
}

static size_t ask_go(const char* call, const warprail_condition* c, uint64_t address, bool waits,
                     uint64_t* seen) {
  size_t result;
  const int code = WR_GO(call, goWait((warprail_condition*)c, address, waits, &result, seen));
  return code == 0 ? result : not_found(c);
}

// Whether a condition is a valid one on a single word of the host heap, which needs no more checks.
static inline bool is_one_host_word(const warprail_condition* c) {
  return c->count == 1 && c->which == WARPRAIL_ALL && c->skip == NULL && !c->each &&
         c->values != NULL && (unsigned)c->cmp <= WARPRAIL_LE && WR_LOAD(&wr.fast_pes) != 0 &&
         ((uintptr_t)c->words & (c->size - 1)) == 0 &&
         wr_host_offset(c->words, c->size) != WR_NOWHERE;
}

// warprail_wait, which also gives the last word that it read.
static __attribute__((noinline)) size_t await(const char* call, const warprail_condition* c,
                                              uint64_t* seen) {
  const uint64_t address = wr_resolve_condition(call, c);
  if (address == WR_NOWHERE) return not_found(c);
  if (is_on_host(c, address)) {
    // A wait for all of several words must remember those that it has seen, which only Go does.
    const bool polls = wr.engine.all_mapped && (c->which != WARPRAIL_ALL || c->count == 1);
    wr_spin spin = {0};
    size_t result;
    do {
      if (look(c, &result, seen)) return result;
    } while (polls && wr_pause(&spin));
  }
  return ask_go(call, c, address, true, seen);
}

size_t warprail_wait(const char* call, const warprail_condition* condition) {
  uint64_t seen;
  if (is_one_host_word(condition) && word_meets(condition, 0, &seen)) return 1;
  return await(call, condition, &seen);
}

static __attribute__((noinline)) size_t test(const char* call, const warprail_condition* c) {
  const uint64_t address = wr_resolve_condition(call, c);
  if (address == WR_NOWHERE) return not_found(c);
  uint64_t seen;
  size_t result;
  const bool on_host = is_on_host(c, address);
  if (on_host && look(c, &result, &seen)) return result;
  // Go has progress to make, or an error to report.
  const bool needs_go = !on_host || !wr.engine.all_mapped || wr_has_error(&wr.engine);
  result = needs_go ? ask_go(call, c, address, false, &seen) : not_found(c);
  // A caller that has found nothing is likely to spin.
  if (result == not_found(c) && !wr.polling.has_core) sched_yield();
  return result;
}

size_t warprail_test(const char* call, const warprail_condition* c) {
  if (is_one_host_word(c)) {
    uint64_t seen;
    if (word_meets(c, 0, &seen)) return 1;
    if (wr.engine.all_mapped && wr.polling.has_core && !wr_has_error(&wr.engine)) return 0;
  }
  return test(call, c);
}

uint64_t warprail_signal_wait(const char* call, const uint64_t* word, int cmp, uint64_t value) {
  const warprail_condition c = {.words = word, .count = 1, .size = 8, .cmp = cmp, .values = &value};
  uint64_t seen = 0;
  if (is_one_host_word(&c) && word_meets(&c, 0, &seen)) return seen;
  return await(call, &c, &seen) != 0 ? seen : warprail_failed_wait_value(cmp, value);
}

uint64_t warprail_signal_fetch(const char* call, const uint64_t* word) {
  return warprail_signal_wait(call, word, WARPRAIL_GE, 0);
}
