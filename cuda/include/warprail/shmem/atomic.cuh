// Atomics on words of 4 and 8 bytes, and adds to halves. Include <warprail/shmem.cuh>.
//
// A GPU's atomics and a CPU's are not atomic against each other, so one kind of agent applies all
// of a heap's: the kernels for a device heap where every PE is mapped, and otherwise a proxy.
#ifndef WARPRAIL_SHMEM_ATOMIC_CUH
#define WARPRAIL_SHMEM_ATOMIC_CUH

#include <warprail/shmem/failure_value.h>

#include <warprail/detail/check.cuh>
#include <warprail/detail/element.cuh>
#include <warprail/detail/response.cuh>
#include <warprail/detail/retry.cuh>

namespace warprail {
namespace detail {

template <class T>
struct IsHalf {
  static constexpr bool kValue = false;
};
template <>
struct IsHalf<Float16> {
  static constexpr bool kValue = true;
  using Yes = void;
};
template <>
struct IsHalf<::__half> : IsHalf<Float16> {};

template <class T>
constexpr bool kIsHalf = IsHalf<T>::kValue;

template <class T>
constexpr bool kIsInteger = !kIsHalf<T>;
template <>
inline constexpr bool kIsInteger<float> = false;
template <>
inline constexpr bool kIsInteger<double> = false;

/// The kind in abi.h, with its width, of an operation on a T.
template <unsigned kKind, class T>
constexpr unsigned kSizedKind =
    (kKind == WARPRAIL_ATOMIC_ADD && !kIsInteger<T> ? unsigned{WARPRAIL_ATOMIC_FLOAT_ADD} : kKind) |
    (sizeof(T) == 8 ? WARPRAIL_ATOMIC_WIDE : 0) | (sizeof(T) == 2 ? WARPRAIL_ATOMIC_HALF : 0);

/// modify() for the add of a floating-point T.
template <class T>
WARPRAIL_INLINE u64 add_float(u64 at, T operand) {
#ifdef __CUDACC__
  if constexpr (kIsHalf<T>) {
    unsigned short old;
    asm volatile("atom.relaxed.sys.global.add.noftz.f16 %0, [%1], %2;"
                 : "=h"(old)
                 : "l"(at), "h"(static_cast<unsigned short>(bits_of(operand)))
                 : "memory");
    return old;
  } else {
    __builtin_assume(__isGlobal(reinterpret_cast<T*>(at)));
    return bits_of(atomicAdd_system(reinterpret_cast<T*>(at), operand));
  }
#else
  using Raw = typename Unsigned<sizeof(T)>::Type;
  for (;;) {
    const Raw old = static_cast<Raw>(read<kHeapSide, sizeof(T)>(at).low);
    u64 sum;
    if constexpr (kIsHalf<T>) {
      const Float16 other = value_of<Float16>(bits_of(operand));
      sum = Float16::from(static_cast<float>(Float16{old}) + static_cast<float>(other)).bits;
    } else {
      sum = bits_of(value_of<T>(old) + operand);
    }
    Raw* word = reinterpret_cast<Raw*>(at);
    if (modify<WARPRAIL_ATOMIC_COMPARE_SWAP>(word, static_cast<Raw>(sum), old) == old) return old;
  }
#endif
}

/// Has the proxy apply an atomic, with no response. For a mapped PE it counts as a proxied
/// operation, which fences must wait for.
template <unsigned kCount>
WARPRAIL_INLINE Status post_atomic(const Ring& ring, const Command (&commands)[kCount],
                                   bool mapped) {
  Ticket last = 0;
  const Status status = enqueue(ring, commands, &last);
  if (status != WARPRAIL_OK || !mapped) return status;
  note_update(ring, commands[0], last);
  count_proxied_op(ring);
  return status;
}

/// Has the proxy apply an atomic, and waits for the response, which is the old value.
WARPRAIL_INLINE Fetched fetch_by_proxy(const Ring& ring, const RequestInfo& subject, Command first,
                                       unsigned kind, u64 comparand) {
  const unsigned n = (kind & ~WARPRAIL_ATOMIC_WIDE) == WARPRAIL_ATOMIC_COMPARE_SWAP ? 3 : 2;
  return fetch_word(ring, subject, [&](u64 request) {
    const auto make = [&](unsigned i) {
      return i == 0      ? first
             : i + 1 < n ? command(WARPRAIL_OP_COMPARAND, 0, 0, comparand)
                         : command(WARPRAIL_OP_REQUEST, 0, kind, request | kRespondBit);
    };
    return push_each<0>(ring, n, make, nullptr);
  });
}

/// Applies an atomic of kind kKind, directly or through the proxy. With `only_fetch` it is a fetch
/// instead, so that a loop which needs both holds the long code once.
template <unsigned kKind, bool kFetching, class T>
WARPRAIL_INLINE Fetched atomic(const Context& ctx, const T* word, T operand, T comparand, int pe,
                               bool only_fetch = false) {
  constexpr bool kAdds = kKind == WARPRAIL_ATOMIC_ADD;
  static_assert(sizeof(T) == 4 || sizeof(T) == 8 || (kIsHalf<T> && kAdds),
                "an atomic's word has 4 or 8 bytes, unless it is a half that is added to");
  static_assert(kIsInteger<T> || kKind <= WARPRAIL_ATOMIC_SWAP || kAdds,
                "a floating-point word can only be fetched, set, swapped and added to");
  using Raw = typename Unsigned<sizeof(T)>::Type;
  const Peer peer(ctx.ring, pe);
  const Status halt = halted(ctx.ring);
  const Address address = locate_word(ctx, word, sizeof(T));
  if (WARPRAIL_RARELY(address == kNowhere || !is_pe(ctx, pe))) {
    return {0, refuse(ctx, WARPRAIL_IN_ATOMIC, pe, word, sizeof(T))};
  }
  if (WARPRAIL_MOSTLY(peer.applies(address))) {
    if (WARPRAIL_RARELY(halt != WARPRAIL_OK)) return {0, halt};
    const u64 at = peer.at(address);
    u64 old = 0;
    if (kKind == WARPRAIL_ATOMIC_FETCH || only_fetch) {
      old = read<kHeapSide, sizeof(T)>(at).low;
    } else if constexpr (kKind == WARPRAIL_ATOMIC_SWAP && !kFetching) {
      write<kHeapSide, sizeof(T)>(at, {bits_of(operand), 0});
    } else if constexpr (kAdds && !kIsInteger<T>) {
      old = add_float(at, operand);
    } else {
      old = modify<kKind>(reinterpret_cast<Raw*>(at), static_cast<Raw>(bits_of(operand)),
                          static_cast<Raw>(bits_of(comparand)));
    }
    return {old, WARPRAIL_OK};
  }
  [[maybe_unused]] const Command first = command(WARPRAIL_OP_ATOMIC, pe, address, bits_of(operand));
  [[maybe_unused]] const unsigned kind =
      only_fetch ? kSizedKind<WARPRAIL_ATOMIC_FETCH, T> : kSizedKind<kKind, T>;
  if constexpr (kFetching) {
    return fetch_by_proxy(ctx.ring, {pe, to_u64(word), sizeof(T)}, first, kind, bits_of(comparand));
  } else if constexpr (kAdds && kIsInteger<T>) {
    constexpr unsigned kOp = sizeof(T) == 8 ? WARPRAIL_OP_ADD_8 : WARPRAIL_OP_ADD_4;
    const Command add[] = {command(kOp, pe, address, bits_of(operand))};
    return {0, post_atomic(ctx.ring, add, peer.mapped())};
  } else {
    const Command both[] = {first, command(WARPRAIL_OP_REQUEST, 0, kind, 0)};
    return {0, post_atomic(ctx.ring, both, peer.mapped())};
  }
}

/// An atomic whose caller does not wait for the old value.
template <unsigned kKind, class T>
WARPRAIL_INLINE Status atomic_post(const Context& ctx, const T* word, T operand, int pe) {
  return atomic<kKind, false, T>(ctx, word, operand, T{}, pe).status;
}

/// An atomic that returns the old value, or on failure failure_value.h's. Policy is as in
/// retry.cuh.
template <unsigned kKind, class T, class Policy = LimitRetries>
WARPRAIL_INLINE T atomic_value(const Context& ctx, const T* word, T operand, T comparand, int pe) {
  const Fetched old = atomic<kKind, true, T>(ctx, word, operand, comparand, pe);
  if (WARPRAIL_RARELY(old.status != WARPRAIL_OK)) {
    Policy::failed(ctx.ring);
    bool is_signed = true;
    if constexpr (kIsInteger<T>) is_signed = T(-1) < T(1);
    return value_of<T>(warprail_failed_atomic_value(kSizedKind<kKind, T>, is_signed,
                                                    bits_of(operand), bits_of(comparand)));
  }
  // These are the atomics with which a kernel polls.
  const bool polls = kKind == WARPRAIL_ATOMIC_COMPARE_SWAP ? old.bits != bits_of(comparand)
                     : kKind == WARPRAIL_ATOMIC_SWAP       ? old.bits == bits_of(operand)
                                                           : kKind == WARPRAIL_ATOMIC_FETCH;
  if (polls) poll_missed<Policy>(ctx.ring);
  return value_of<T>(old.bits);
}

/// An atomic that stores the old value at `fetch`, unless it fails.
template <unsigned kKind, class T>
WARPRAIL_INLINE Status atomic_into(const Context& ctx, T* fetch, const T* word, T operand,
                                   T comparand, int pe) {
  if (WARPRAIL_RARELY(is_unusable(ctx, fetch, sizeof(T)))) {
    return refuse(ctx, WARPRAIL_IN_DESTINATION, pe, fetch, sizeof(T));
  }
  const Fetched old = atomic<kKind, true, T>(ctx, word, operand, comparand, pe);
  if (old.status == WARPRAIL_OK) *fetch = value_of<T>(old.bits);
  return old.status;
}

}  // namespace detail
}  // namespace warprail

// typed.cuh defines these calls. With A for shmem_atomic or shmem_TYPE_atomic, and OP for add,
// and, or or xor:
//
//   A_set(ctx, dest, value, pe), A_OP(ctx, dest, value, pe), A_inc(ctx, dest, pe)
//   A_fetch(ctx, source, pe), A_fetch_inc(ctx, dest, pe)
//   A_swap(ctx, dest, value, pe), A_fetch_OP(ctx, dest, value, pe)
//   A_compare_swap(ctx, dest, expected, value, pe)
//
// Those of the first line give a status, and the others the old value. Each of the others has an
// _nbi form, which takes a pointer for the old value after ctx and gives a status.
// On failure a compare_swap gives ~expected, a swap or a fetch_or its `value`, a fetch_inc or a
// fetch_add of a positive number the type's greatest value, a floating-point fetch_add a NaN, and
// the rest 0. Scope: one thread. Order: none until a fence or quiet. Completion: the first line's
// are only queued. The others are applied on return.

#endif
