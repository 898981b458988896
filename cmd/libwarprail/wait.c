// Waits and tests, which are internal/core's. A call to Go would show in the round trip between
// mapped PEs, so a single host word is first read here, and polled for a bounded time.
#include <sched.h>
#include <time.h>

#include "calls.h"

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
static uint64_t ordered(uint64_t bits, const warprail_condition* c) {
  return (bits << (64 - 8 * c->size)) ^ (uint64_t)(c->is_signed != 0) << 63;
}

static uint64_t load_word(const void* word, size_t size) {
  return size == 8   ? WR_LOAD((const uint64_t*)word)
         : size == 4 ? WR_LOAD((const uint32_t*)word)
                     : WR_LOAD((const uint16_t*)word);
}

// Reads the one word of a condition into `seen`, and gives whether it compares as asked.
static bool word_meets(const warprail_condition* c, uint64_t* seen) {
  *seen = load_word(c->words, c->size);
  const uint64_t word = ordered(*seen, c), value = ordered(load_word(c->values, c->size), c);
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

static bool is_one_host_word(const warprail_condition* c, uint64_t address) {
  return c->which == WARPRAIL_ALL && c->count == 1 && c->skip == NULL && !c->each &&
         (address & WR_DEVICE_BIT) == 0;
}

// The result of a test that has found nothing, and of any call that fails.
static size_t not_found(const warprail_condition* c) {
  return c->which == WARPRAIL_ANY ? SIZE_MAX : 0;
}

static size_t ask_go(const char* call, const warprail_condition* c, uint64_t address, bool waits,
                     uint64_t* seen) {
  size_t result;
  const int code = WR_GO(call, goWait((warprail_condition*)c, address, waits, &result, seen));
  return code == 0 ? result : not_found(c);
}

// warprail_wait, which also gives the last word that it read.
static size_t await(const char* call, const warprail_condition* c, uint64_t* seen) {
  const uint64_t address = wr_resolve_condition(call, c);
  if (address == WR_NOWHERE) return not_found(c);
  if (is_one_host_word(c, address)) {
    wr_spin spin = {0};
    do {
      if (word_meets(c, seen)) return 1;
    } while (wr.engine.all_mapped && wr_pause(&spin));
  }
  return ask_go(call, c, address, true, seen);
}

size_t warprail_wait(const char* call, const warprail_condition* condition) {
  uint64_t seen;
  return await(call, condition, &seen);
}

size_t warprail_test(const char* call, const warprail_condition* c) {
  const uint64_t address = wr_resolve_condition(call, c);
  if (address == WR_NOWHERE) return not_found(c);
  uint64_t seen;
  const bool one_word = is_one_host_word(c, address);
  if (one_word && word_meets(c, &seen)) return 1;
  // Go has progress to make, or an error to report.
  const bool needs_go = !one_word || !wr.engine.all_mapped || wr_has_error(&wr.engine);
  const size_t result = needs_go ? ask_go(call, c, address, false, &seen) : 0;
  if (result == not_found(c) && !wr.polling.has_core)
    sched_yield();  // its caller is likely to spin
  return result;
}

uint64_t warprail_signal_wait(const char* call, const uint64_t* word, int cmp, uint64_t value) {
  const warprail_condition c = {.words = word, .count = 1, .size = 8, .cmp = cmp, .values = &value};
  uint64_t seen = 0;
  return await(call, &c, &seen) != 0 ? seen : warprail_failed_wait_value(cmp, value);
}

uint64_t warprail_signal_fetch(const char* call, const uint64_t* word) {
  return warprail_signal_wait(call, word, WARPRAIL_GE, 0);
}
