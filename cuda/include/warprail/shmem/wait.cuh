// Waits for, and tests of, words of this PE's heaps. Include <warprail/shmem.cuh>.
#ifndef WARPRAIL_SHMEM_WAIT_CUH
#define WARPRAIL_SHMEM_WAIT_CUH

#include <warprail/shmem/failure_value.h>

#include <warprail/detail/access.cuh>
#include <warprail/detail/check.cuh>
#include <warprail/detail/inline_delivery.cuh>
#include <warprail/detail/lazy.cuh>
#include <warprail/detail/retry.cuh>

namespace warprail {
namespace detail {

constexpr size_t kNoIndex = ~size_t{0};

/// Stands for the PE that writes a word, where that is not known.
constexpr int kAnyWriter = -1;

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
/// Policy is as in retry.cuh.
template <class T, bool kVector = false, class Policy = LimitRetries>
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

  /// If only one PE writes the words, naming it ends the wait when that PE closes.
  WARPRAIL_INLINE Status wait_all(int writer = kAnyWriter) {
    const Status status = check();
    return status != WARPRAIL_OK ? status : await([&] { return rest_hold(); }, writer);
  }

  /// Waits for one unsigned word and gives it, or on failure one that does not compare as asked.
  WARPRAIL_INLINE T wait_value() {
    if (WARPRAIL_MOSTLY(succeeded(wait_all()))) return seen_;
    return static_cast<T>(warprail_failed_wait_value(cmp_, value_));
  }

  WARPRAIL_INLINE size_t wait_any() {
    size_t index = kNoIndex;
    Status status = check();
    if (status == WARPRAIL_OK && !empty())
      status = await([&] { return (index = any()) != kNoIndex; });
    return succeeded(status) ? index : kNoIndex;
  }

  WARPRAIL_INLINE size_t wait_some(size_t* indices) {
    size_t n = 0;
    Status status = check(indices);
    if (status == WARPRAIL_OK && !empty()) status = await([&] { return (n = some(indices)) != 0; });
    return succeeded(status) ? n : 0;
  }

  WARPRAIL_INLINE int test_all() { return succeeded(check()) ? polled<int>(rest_hold(), 0) : 0; }

  WARPRAIL_INLINE size_t test_any() {
    return succeeded(check()) ? polled(any(), kNoIndex) : kNoIndex;
  }

  WARPRAIL_INLINE size_t test_some(size_t* indices) {
    return succeeded(check(indices)) ? polled<size_t>(some(indices), 0) : 0;
  }

 private:
  /// Tells the policy of a failure.
  WARPRAIL_INLINE bool succeeded(Status status) const {
    if (WARPRAIL_RARELY(status != WARPRAIL_OK)) Policy::failed(ctx_.ring);
    return status == WARPRAIL_OK;
  }

  /// Gives a test's result, which is `none` if no word compares as asked.
  template <class Result>
  WARPRAIL_INLINE Result polled(Result result, Result none) const {
    if (result == none) poll_missed<Policy>(ctx_.ring);
    return result;
  }

  WARPRAIL_INLINE Status check() {
    const u64 bytes = bytes_of(count_, sizeof(T));
    if (count_ != 0) {
      address_ = to_u64(words_) % sizeof(T) == 0 ? locate(ctx_, words_, bytes) : kNowhere;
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
    seen_ = value_of<T>(read_acquire<sizeof(T)>(to_u64(words_ + i)));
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

  /// Polls until met() holds, an error sticks, the deadline passes, or the writer has closed.
  template <class Met>
  WARPRAIL_INLINE Status await(Met met, int writer = kAnyWriter) {
    const Ring& ring = ctx_.ring;
    const bool in_device = (address_ & kDeviceBit) != 0;
    // Inline delivery has this thread apply signal adds for the proxy. Where every PE is mapped the
    // kernels apply them, and the two would not be atomic against each other.
    const bool receives = !all_mapped(ring) && in_device;
    Deadline deadline(ring.timeout_ns);
    InlineReceiver receiver;
    Status status = WARPRAIL_OK;
    bool no_writer = false;  // no PE is left to write the words, so the next look is the last
    while (!met()) {
      if (WARPRAIL_MOSTLY(!receives && deadline.skips_miss())) continue;
      status = no_writer ? WARPRAIL_PEER_LOST : deadline.check(ring);
      if (status != WARPRAIL_OK) break;
      if (WARPRAIL_RARELY(deadline.lasted(writer == kAnyWriter ? kIsolationNs : kClosedCheckNs))) {
        no_writer = writer == kAnyWriter ? is_isolated(ring) : has_closed(ring, writer);
      }
      deadline.enter_dump(ring, activity_, cmp_, to_u64(words_ + last_),
                          static_cast<u64>(wanted(last_)), static_cast<u64>(seen_));
      deadline.back_off(in_device ? 500 : 8000);
      if (WARPRAIL_RARELY(receives)) receiver.poll(ctx_);
    }
    receiver.leave(ctx_);
    if (status == WARPRAIL_OK || !(no_writer || deadline.expired())) return status;
    return fail(ring, status, activity_, writer, to_u64(words_ + last_), bits_of(wanted(last_)),
                bits_of(seen_));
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

template <class Policy = LimitRetries>
WARPRAIL_INLINE u64 signal_wait(const Context& ctx, Word word, int cmp, u64 value) {
  return Condition<u64, false, Policy>(ctx, word.at, 1, nullptr, cmp, value, nullptr,
                                       WARPRAIL_IN_SIGNAL_WAIT)
      .wait_value();
}

template <class Policy = LimitRetries>
WARPRAIL_INLINE u64 signal_fetch(const Context& ctx, Word word) {
  if (WARPRAIL_RARELY(locate_word(ctx, word.at) == kNowhere)) {
    refuse(ctx, WARPRAIL_IN_SIGNAL, ctx.my_pe, word.at, 8);
    Policy::failed(ctx.ring);
    return 0;
  }
  poll_missed<Policy>(ctx.ring);  // its caller may be polling
  return load_acquire(word.at);
}

}  // namespace detail
}  // namespace warprail

/// Waits until a word of this PE's heaps compares to value as cmp says, and returns the word.
/// On failure it returns a value that does not compare so: 0 if that will do. shmem_status tells.
/// Scope: one thread. Order: acquires the signal, so its put's data is visible afterwards.
WARPRAIL_LAZY WARPRAIL_INLINE warprail_u64 shmem_signal_wait_until(const warprail::Context& ctx,
                                                                   warprail::detail::Word word,
                                                                   int cmp, warprail_u64 value) {
  return warprail::detail::signal_wait(ctx, word, cmp, value);
}

/// Returns a signal word of this PE's heaps as it is now, or 0 on failure. Order: as above.
WARPRAIL_LAZY WARPRAIL_INLINE warprail_u64 shmem_signal_fetch(const warprail::Context& ctx,
                                                              warprail::detail::Word word) {
  return warprail::detail::signal_fetch(ctx, word);
}

// typed.cuh defines these calls. With W for shmem[_TYPE]_wait_until, and the same with
// shmem[_TYPE]_test, which does not wait:
//
//   W(ctx, word, cmp, value)                            a status; a test gives 1 or 0
//   W_all(ctx, words, count, skip, cmp, value)          likewise
//   W_any(ctx, words, count, skip, cmp, value)          an index, or SIZE_MAX if there is none
//   W_some(ctx, words, count, indices, skip, cmp, value)  how many indices it stored
//
// A word is left out if skip is not null and its element there is not 0. The _vector forms of the
// last three take a pointer to a value for each word. On failure an index is SIZE_MAX, and a
// count or a test 0.
// Scope: one thread. Order: acquires the words that it reads.

#endif
