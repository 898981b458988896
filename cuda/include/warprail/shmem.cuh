// OpenSHMEM-style calls for CUDA kernels. Header-only; needs no relocatable device code.
//
// Every call takes the PE's context first. A destination is a pointer into this PE's host or
// device heap, and names the same place on `pe`. A call that fails changes no memory, returns its
// status, and makes the error stick to the PE until the host acknowledges it.
#ifndef WARPRAIL_SHMEM_CUH
#define WARPRAIL_SHMEM_CUH

#include <warprail/detail/mailbox.cuh>
#include <warprail/detail/put.cuh>
#include <warprail/proxy.cuh>

#ifndef SHMEM_CMP_EQ
#define SHMEM_CMP_EQ 0
#define SHMEM_CMP_NE 1
#define SHMEM_CMP_GT 2
#define SHMEM_CMP_GE 3
#define SHMEM_CMP_LT 4
#define SHMEM_CMP_LE 5
#endif

#ifndef SHMEM_SIGNAL_SET
#define SHMEM_SIGNAL_SET 0
#define SHMEM_SIGNAL_ADD 1
#endif

namespace warprail {
namespace detail {

/// A pointer to a signal word, however the caller spells a 64-bit unsigned integer.
struct Word {
  WARPRAIL_INLINE Word(const volatile unsigned long long* word)
      : at(const_cast<const u64*>(word)) {}
  WARPRAIL_INLINE Word(const volatile unsigned long* word)
      : Word(reinterpret_cast<const volatile u64*>(word)) {}
  const u64* at;
};

template <class Scope>
WARPRAIL_INLINE Status put_signal(const Context& ctx, void* dest, const void* source, u64 bytes,
                                  Word word, u64 value, int op, int pe, bool blocking) {
  if (op != SHMEM_SIGNAL_SET && op != SHMEM_SIGNAL_ADD) {
    return refuse(ctx, WARPRAIL_IN_ARGUMENT_CHECK, op, word.at, 8);
  }
  return transfer(Scope{}, ctx, dest, source, bytes, pe, blocking,
                  Signal{true, word.at, value, op == SHMEM_SIGNAL_ADD});
}

/// 1 if the comparison holds, 0 if not, and -1 if there is no such comparison.
WARPRAIL_INLINE int compare(u64 seen, int cmp, u64 value) {
  return cmp == SHMEM_CMP_EQ   ? seen == value
         : cmp == SHMEM_CMP_NE ? seen != value
         : cmp == SHMEM_CMP_GT ? seen > value
         : cmp == SHMEM_CMP_GE ? seen >= value
         : cmp == SHMEM_CMP_LT ? seen < value
         : cmp == SHMEM_CMP_LE ? seen <= value
                               : -1;
}

}  // namespace detail
}  // namespace warprail

/// This PE's rank.
WARPRAIL_INLINE int shmem_my_pe(const warprail::Context& ctx) { return ctx.my_pe; }

/// The number of PEs in the job.
WARPRAIL_INLINE int shmem_n_pes(const warprail::Context& ctx) { return ctx.n_pes; }

/// The error that sticks to the PE, or WARPRAIL_OK. It reads host memory: keep it out of loops.
WARPRAIL_INLINE warprail::Status shmem_status(const warprail::Context& ctx) {
  return warprail::status(ctx.ring);
}

/// Stores one value on a PE.
/// Scope: one thread. Order: none until a fence or quiet. Completion: only queued.
template <class T>
WARPRAIL_INLINE warprail::Status shmem_p(const warprail::Context& ctx, T* dest,
                                         typename warprail::detail::Same<T>::Type value, int pe) {
  using namespace warprail::detail;
  if constexpr (sizeof(T) > 8) {
    return transfer(Thread{}, ctx, dest, &value, sizeof(T), pe, true);
  } else {
    const warprail::Address to = locate(ctx, dest, sizeof(T));
    if (to == kNowhere || !is_pe(ctx, pe)) return refuse(ctx, WARPRAIL_IN_PUT, pe, dest, sizeof(T));
    u64 bits = 0;
    memcpy(&bits, &value, sizeof(T));
    return warprail::push(ctx.ring, warprail::store_command<sizeof(T)>(pe, to, bits));
  }
}

/// The same as shmem_p: the value travels inside the command, so neither has anything to wait for.
template <class T>
WARPRAIL_INLINE warprail::Status shmem_p_nbi(const warprail::Context& ctx, T* dest,
                                             typename warprail::detail::Same<T>::Type value,
                                             int pe) {
  return shmem_p(ctx, dest, value, pe);
}

/// Waits until a word of this PE's heaps compares to value as cmp says, and returns the word.
/// Returns 0 on failure; shmem_status tells.
/// Scope: one thread. Order: acquires the signal, so its put's data is visible afterwards.
WARPRAIL_INLINE warprail_u64 shmem_signal_wait_until(const warprail::Context& ctx,
                                                     warprail::detail::Word word, int cmp,
                                                     warprail_u64 value) {
  using namespace warprail::detail;
  const warprail::Address address = locate_word(ctx, word.at);
  if (address == kNowhere) {
    refuse(ctx, WARPRAIL_IN_SIGNAL_WAIT, ctx.my_pe, word.at, 8);
    return 0;
  }
  if (compare(0, cmp, 0) < 0) {
    refuse(ctx, WARPRAIL_IN_ARGUMENT_CHECK, cmp, word.at, 8);
    return 0;
  }
  Patience patience(ctx.ring.timeout_ns);
  Listener listener;
  u64 seen;
  while (!compare(seen = load_acquire(word.at), cmp, value) &&
         patience.check(ctx.ring) == WARPRAIL_OK) {
    patience.rest(address & kDeviceBit ? 500 : 8000);
    if (address & kDeviceBit) listener.poll(ctx);
  }
  listener.leave(ctx);
  if (compare(seen, cmp, value)) return seen;
  if (patience.expired()) {
    fail(ctx.ring.host, ctx.ring.device, WARPRAIL_TIMEOUT, WARPRAIL_IN_SIGNAL_WAIT, ctx.my_pe,
         reinterpret_cast<u64>(word.at), value, seen);
  }
  return 0;
}

/// Orders, for each PE, the puts and signals that happen before it ahead of those after it.
/// Scope: one thread. Completion: only queued.
WARPRAIL_INLINE warprail::Status shmem_fence(const warprail::Context& ctx) {
  warprail::release_writes();
  return warprail::push(ctx.ring, warprail::fence_command());
}

/// Returns once every operation of this PE that happens before it is applied at its target.
/// Scope: one thread. To cover other threads' puts, synchronise with them first.
WARPRAIL_INLINE warprail::Status shmem_quiet(const warprail::Context& ctx) {
  warprail::release_writes();
  warprail::Ticket ticket = 0;
  const warprail::Status status = warprail::push(ctx.ring, warprail::quiet_command(), &ticket);
  return status != WARPRAIL_OK ? status : warprail::wait_completed(ctx.ring, ticket);
}

// The put families. For each stem below:
//
//   STEM[_nbi][_warp|_block](ctx, dest, source, count, pe)
//   STEM_signal[_nbi][_warp|_block](ctx, dest, source, count, word, value, op, pe)
//
// The source is any memory that the caller can read: a heap, or global, shared or stack memory.
// Scope: one thread, or every thread of the warp or block with equal arguments; these are
//   barriers, and all get the same status.
// Order: a signal is applied after its own data, and after this thread's earlier signals to that
//   word. op is SHMEM_SIGNAL_SET or SHMEM_SIGNAL_ADD.
// Completion: the source may change on return; after _nbi, only once a quiet has returned.

#define WARPRAIL_PUT_FORM(PREFIX, STEM, T, SIZE, SUFFIX, SCOPE, BLOCKING)                   \
  PREFIX WARPRAIL_INLINE warprail::Status STEM##SUFFIX(                                     \
      const warprail::Context& ctx, T* dest, const T* source, warprail_u64 count, int pe) { \
    using namespace warprail::detail;                                                       \
    return transfer(SCOPE{}, ctx, dest, source, bytes_of(count, SIZE), pe, BLOCKING);       \
  }                                                                                         \
  PREFIX WARPRAIL_INLINE warprail::Status STEM##_signal##SUFFIX(                            \
      const warprail::Context& ctx, T* dest, const T* source, warprail_u64 count,           \
      warprail::detail::Word word, warprail_u64 value, int op, int pe) {                    \
    using namespace warprail::detail;                                                       \
    return put_signal<SCOPE>(ctx, dest, source, bytes_of(count, SIZE), word, value, op, pe, \
                             BLOCKING);                                                     \
  }

#ifdef __CUDACC__
#define WARPRAIL_GROUP_PUTS(PREFIX, STEM, T, SIZE)                 \
  WARPRAIL_PUT_FORM(PREFIX, STEM, T, SIZE, _warp, Warp, true)      \
  WARPRAIL_PUT_FORM(PREFIX, STEM, T, SIZE, _nbi_warp, Warp, false) \
  WARPRAIL_PUT_FORM(PREFIX, STEM, T, SIZE, _block, Block, true)    \
  WARPRAIL_PUT_FORM(PREFIX, STEM, T, SIZE, _nbi_block, Block, false)
#else
#define WARPRAIL_GROUP_PUTS(PREFIX, STEM, T, SIZE)
#endif

#define WARPRAIL_PUTS(PREFIX, STEM, T, SIZE)                    \
  WARPRAIL_PUT_FORM(PREFIX, STEM, T, SIZE, , Thread, true)      \
  WARPRAIL_PUT_FORM(PREFIX, STEM, T, SIZE, _nbi, Thread, false) \
  WARPRAIL_GROUP_PUTS(PREFIX, STEM, T, SIZE)

#define WARPRAIL_TYPED(NAME, T)                                                                \
  WARPRAIL_INLINE warprail::Status shmem_##NAME##_p(const warprail::Context& ctx, T* dest,     \
                                                    T value, int pe) {                         \
    return shmem_p(ctx, dest, value, pe);                                                      \
  }                                                                                            \
  WARPRAIL_INLINE warprail::Status shmem_##NAME##_p_nbi(const warprail::Context& ctx, T* dest, \
                                                        T value, int pe) {                     \
    return shmem_p_nbi(ctx, dest, value, pe);                                                  \
  }                                                                                            \
  WARPRAIL_PUTS(, shmem_##NAME##_put, T, sizeof(T))

WARPRAIL_PUTS(template <class T>, shmem_put, T, sizeof(T))
WARPRAIL_PUTS(, shmem_putmem, void, 1)
WARPRAIL_PUTS(, shmem_put8, void, 1)
WARPRAIL_PUTS(, shmem_put16, void, 2)
WARPRAIL_PUTS(, shmem_put32, void, 4)
WARPRAIL_PUTS(, shmem_put64, void, 8)
WARPRAIL_PUTS(, shmem_put128, void, 16)

// The fixed-width types are spelled as 64-bit Linux defines them, since NVRTC has no <stdint.h>.
WARPRAIL_TYPED(float, float)
WARPRAIL_TYPED(double, double)
WARPRAIL_TYPED(char, char)
WARPRAIL_TYPED(schar, signed char)
WARPRAIL_TYPED(short, short)
WARPRAIL_TYPED(int, int)
WARPRAIL_TYPED(long, long)
WARPRAIL_TYPED(longlong, long long)
WARPRAIL_TYPED(uchar, unsigned char)
WARPRAIL_TYPED(ushort, unsigned short)
WARPRAIL_TYPED(uint, unsigned int)
WARPRAIL_TYPED(ulong, unsigned long)
WARPRAIL_TYPED(ulonglong, unsigned long long)
WARPRAIL_TYPED(int8, signed char)
WARPRAIL_TYPED(int16, short)
WARPRAIL_TYPED(int32, int)
WARPRAIL_TYPED(int64, long)
WARPRAIL_TYPED(uint8, unsigned char)
WARPRAIL_TYPED(uint16, unsigned short)
WARPRAIL_TYPED(uint32, unsigned int)
WARPRAIL_TYPED(uint64, unsigned long)
WARPRAIL_TYPED(size, unsigned long)
WARPRAIL_TYPED(ptrdiff, long)
#ifndef __CUDACC__  // CUDA device code has no long double
WARPRAIL_TYPED(longdouble, long double)
#endif

#undef WARPRAIL_TYPED
#undef WARPRAIL_PUTS
#undef WARPRAIL_GROUP_PUTS
#undef WARPRAIL_PUT_FORM

#endif
