// Waits for, and tests of, words of this PE's heaps. Include <warprail/shmem.cuh>.
#ifndef WARPRAIL_SHMEM_WAIT_CUH
#define WARPRAIL_SHMEM_WAIT_CUH

#include <warprail/detail/access.cuh>
#include <warprail/detail/check.cuh>
#include <warprail/detail/mailbox.cuh>
#include <warprail/detail/types.cuh>

#ifndef SHMEM_CMP_EQ
#define SHMEM_CMP_EQ 0
#define SHMEM_CMP_NE 1
#define SHMEM_CMP_GT 2
#define SHMEM_CMP_GE 3
#define SHMEM_CMP_LT 4
#define SHMEM_CMP_LE 5
#endif

namespace warprail {
namespace detail {

constexpr size_t kNoIndex = ~size_t{0};

/// 1 if the comparison holds, 0 if not, and -1 if there is no such comparison.
template <class T>
WARPRAIL_INLINE int compare(T seen, int cmp, T value) {
  return cmp == SHMEM_CMP_EQ   ? seen == value
         : cmp == SHMEM_CMP_NE ? seen != value
         : cmp == SHMEM_CMP_GT ? seen > value
         : cmp == SHMEM_CMP_GE ? seen >= value
         : cmp == SHMEM_CMP_LT ? seen < value
         : cmp == SHMEM_CMP_LE ? seen <= value
                               : -1;
}

/// Words, and what each is compared to: `value`, or with kVector its own element of `values`.
template <class T, bool kVector = false>
class Condition {
  static_assert(sizeof(T) <= 8 && kIsWord<sizeof(T)>, "a word has 1, 2, 4 or 8 bytes");

 public:
  WARPRAIL_INLINE Condition(const Context& ctx, const volatile T* words, size_t count,
                            const int* skip, int cmp, T value, const T* values = nullptr,
                            int activity = WARPRAIL_IN_WAIT)
      : ctx_(ctx),
        words_(words),
        count_(count),
        skip_(skip),
        cmp_(cmp),
        value_(value),
        values_(values),
        activity_(activity) {}

  /// The word that was read last.
  WARPRAIL_INLINE T seen() const { return seen_; }

  WARPRAIL_INLINE Status wait_all() {
    const Status status = check();
    return status != WARPRAIL_OK ? status : await([&] { return rest_hold(); });
  }

  WARPRAIL_INLINE size_t wait_any() {
    if (check() != WARPRAIL_OK) return 0;
    size_t index = kNoIndex;
    if (empty()) return index;
    return await([&] { return (index = any()) != kNoIndex; }) == WARPRAIL_OK ? index : 0;
  }

  WARPRAIL_INLINE size_t wait_some(size_t* indices) {
    if (check(indices) != WARPRAIL_OK || empty()) return 0;
    size_t n = 0;
    await([&] { return (n = some(indices)) != 0; });
    return n;
  }

  WARPRAIL_INLINE int test_all() { return check() == WARPRAIL_OK && rest_hold(); }

  WARPRAIL_INLINE size_t test_any() { return check() == WARPRAIL_OK ? any() : 0; }

  WARPRAIL_INLINE size_t test_some(size_t* indices) {
    return check(indices) == WARPRAIL_OK ? some(indices) : 0;
  }

 private:
  WARPRAIL_INLINE Status check() {
    const u64 bytes = bytes_of(count_, sizeof(T));
    if (count_ != 0) {
      address_ = number(words_) % sizeof(T) == 0 ? locate(ctx_, words_, bytes) : kNowhere;
    }
    if (WARPRAIL_RARELY(address_ == kNowhere))
      return refuse(ctx_, activity_, ctx_.my_pe, words_, bytes);
    if (WARPRAIL_RARELY(compare(0, cmp_, 0) < 0))
      return refuse(ctx_, WARPRAIL_IN_ARGUMENT_CHECK, cmp_, words_, bytes);
    if (WARPRAIL_RARELY(kVector && is_unusable(ctx_, values_, bytes))) {
      return refuse(ctx_, activity_, ctx_.my_pe, values_, bytes);
    }
    return WARPRAIL_OK;
  }

  WARPRAIL_INLINE Status check(const size_t* indices) {
    const Status status = check();
    const u64 bytes = bytes_of(count_, sizeof(size_t));
    if (status != WARPRAIL_OK || !is_unusable(ctx_, indices, bytes)) return status;
    return refuse(ctx_, activity_, ctx_.my_pe, indices, bytes);
  }

  WARPRAIL_INLINE bool skipped(size_t i) const { return skip_ != nullptr && skip_[i] != 0; }

  WARPRAIL_INLINE T wanted(size_t i) const { return kVector ? values_[i] : value_; }

  WARPRAIL_INLINE bool holds(size_t i) {
    last_ = i;
    seen_ = value_of<T>(read_acquire<sizeof(T)>(number(words_ + i)));
    return compare(seen_, cmp_, wanted(i));
  }

  WARPRAIL_INLINE bool empty() const {
    size_t i = 0;
    WARPRAIL_ROLLED
    while (i < count_ && skipped(i)) ++i;
    return i == count_;
  }

  /// Goes on from the word that last failed: those before it have held once, which is enough.
  WARPRAIL_INLINE bool rest_hold() {
    if (count_ == 1) return skipped(0) || holds(0);
    WARPRAIL_ROLLED
    for (size_t i = last_; i < count_; ++i) {
      if (!skipped(i) && !holds(i)) return false;
    }
    return true;
  }

  /// Starts at a word that the clock picks, so that a series of calls passes over none for ever.
  WARPRAIL_INLINE size_t any() {
    size_t i = (now_ns() * 0x9e3779b97f4a7c15 >> 32) * least(count_, ~0u) >> 32;
    WARPRAIL_ROLLED
    for (size_t left = count_; left != 0; --left, i = i + 1 == count_ ? 0 : i + 1) {
      if (!skipped(i) && holds(i)) return i;
    }
    return kNoIndex;
  }

  WARPRAIL_INLINE size_t some(size_t* indices) {
    size_t n = 0;
    WARPRAIL_ROLLED
    for (size_t i = 0; i < count_; ++i) {
      if (!skipped(i) && holds(i)) indices[n++] = i;
    }
    return n;
  }

  template <class Met>
  WARPRAIL_INLINE Status await(Met met) {
    const Ring& ring = ctx_.ring;
    const bool in_device = (address_ & kDeviceBit) != 0;
    // A letter's add is not atomic against the kernels' own.
    const bool listens = !reaches_all(ring) && in_device;
    Patience patience(ring.timeout_ns);
    Listener listener;
    Status status = WARPRAIL_OK;
    while (!met() && (status = patience.check(ring)) == WARPRAIL_OK) {
      patience.attend(ring, activity_, cmp_, number(words_ + last_),
                      static_cast<u64>(wanted(last_)), static_cast<u64>(seen_));
      patience.rest(in_device ? 500 : 8000);
      if (WARPRAIL_RARELY(listens)) listener.poll(ctx_);
    }
    listener.leave(ctx_);
    if (status == WARPRAIL_OK || !patience.expired()) return status;
    return fail(ring.host, ring.device, WARPRAIL_TIMEOUT, activity_, ctx_.my_pe,
                number(words_ + last_), bits_of(wanted(last_)), bits_of(seen_));
  }

  const Context& ctx_;
  const volatile T* words_;
  size_t count_;
  const int* skip_;
  int cmp_;
  T value_;
  const T* values_;
  int activity_;
  Address address_ = 0;
  size_t last_ = 0;
  T seen_{};
};

}  // namespace detail
}  // namespace warprail

/// Waits until a word of this PE's heaps compares to value as cmp says, and returns the word.
/// Returns 0 on failure; shmem_status tells.
/// Scope: one thread. Order: acquires the signal, so its put's data is visible afterwards.
WARPRAIL_LAZY WARPRAIL_INLINE warprail_u64 shmem_signal_wait_until(const warprail::Context& ctx,
                                                                   warprail::detail::Word word,
                                                                   int cmp, warprail_u64 value) {
  warprail::detail::Condition<warprail_u64> condition(ctx, word.at, 1, nullptr, cmp, value, nullptr,
                                                      WARPRAIL_IN_SIGNAL_WAIT);
  return condition.wait_all() == WARPRAIL_OK ? condition.seen() : 0;
}

/// Returns a signal word of this PE's heaps as it is now, or 0 on failure. Order: as above.
WARPRAIL_INLINE warprail_u64 shmem_signal_fetch(const warprail::Context& ctx,
                                                warprail::detail::Word word) {
  using namespace warprail::detail;
  if (locate_word(ctx, word.at) != kNowhere) return load_acquire(word.at);
  refuse(ctx, WARPRAIL_IN_SIGNAL, ctx.my_pe, word.at, 8);
  return 0;
}

// With W for shmem[_TYPE]_wait_until, and the same with shmem[_TYPE]_test, which does not wait:
//
//   W(ctx, word, cmp, value)                            a status; a test gives 1 or 0
//   W_all(ctx, words, count, skip, cmp, value)          likewise
//   W_any(ctx, words, count, skip, cmp, value)          an index, or SIZE_MAX if there is none
//   W_some(ctx, words, count, indices, skip, cmp, value)  how many indices it stored
//
// A word is left out if skip is not null and its element there is not 0. The _vector forms of the
// last three take a pointer to a value for each word. All but a status are 0 on failure.
// Scope: one thread. Order: acquires the words that it reads.

#define WARPRAIL_SET_FORM(PREFIX, RESULT, NAME, T, CALL, ...)                                     \
  PREFIX WARPRAIL_INLINE RESULT NAME(const warprail::Context& ctx, const volatile T* words,       \
                                     size_t count, __VA_ARGS__, int cmp,                          \
                                     typename warprail::detail::Same<T>::Type value) {            \
    return warprail::detail::Condition<T>(ctx, words, count, skip, cmp, value).CALL;              \
  }                                                                                               \
  PREFIX WARPRAIL_INLINE RESULT NAME##_vector(const warprail::Context& ctx,                       \
                                              const volatile T* words, size_t count, __VA_ARGS__, \
                                              int cmp, const T* values) {                         \
    return warprail::detail::Condition<T, true>(ctx, words, count, skip, cmp, 0, values).CALL;    \
  }

#define WARPRAIL_WAIT_FORMS(PREFIX, RESULT, NAME, T, VERB)                                      \
  PREFIX WARPRAIL_INLINE RESULT NAME(const warprail::Context& ctx, const volatile T* word,      \
                                     int cmp, typename warprail::detail::Same<T>::Type value) { \
    return warprail::detail::Condition<T>(ctx, word, 1, nullptr, cmp, value).VERB##_all();      \
  }                                                                                             \
  WARPRAIL_SET_FORM(PREFIX, RESULT, NAME##_all, T, VERB##_all(), const int* skip)               \
  WARPRAIL_SET_FORM(PREFIX, size_t, NAME##_any, T, VERB##_any(), const int* skip)               \
  WARPRAIL_SET_FORM(PREFIX, size_t, NAME##_some, T, VERB##_some(indices), size_t* indices,      \
                    const int* skip)

#define WARPRAIL_WAITS(PREFIX, NAME, T)                                     \
  WARPRAIL_WAIT_FORMS(PREFIX, warprail::Status, NAME##_wait_until, T, wait) \
  WARPRAIL_WAIT_FORMS(PREFIX, int, NAME##_test, T, test)

WARPRAIL_GENERIC(WARPRAIL_WAITS)
WARPRAIL_SHORT_TYPES(WARPRAIL_WAITS)
WARPRAIL_WORD_TYPES(WARPRAIL_WAITS)

#undef WARPRAIL_WAITS
#undef WARPRAIL_WAIT_FORMS
#undef WARPRAIL_SET_FORM

#endif
