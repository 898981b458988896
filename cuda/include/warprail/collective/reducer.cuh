// The arithmetic of reductions, on 16 bytes of elements at a time.
#ifndef WARPRAIL_COLLECTIVE_REDUCER_CUH
#define WARPRAIL_COLLECTIVE_REDUCER_CUH

#include <warprail/collective/team.cuh>
#include <warprail/detail/element.cuh>

namespace warprail {
namespace detail {

/// The result so far of a reduction. 16-bit floats are kept as floats, and only they use `high`.
struct Partial {
  Bits low, high;
};

/// Applies f to each pair of elements of type T.
template <class T, class F>
WARPRAIL_INLINE Bits each_element(Bits a, Bits b, F f) {
  const auto word = [&](u64 x, u64 y) {
    u64 result = 0;
    WARPRAIL_UNROLLED
    for (unsigned bit = 0; bit < 64; bit += 8 * sizeof(T)) {
      result |= bits_of<T>(f(value_of<T>(x >> bit), value_of<T>(y >> bit))) << bit;
    }
    return result;
  };
  return {word(a.low, b.low), word(a.high, b.high)};
}

/// What a Reducer's code must cover.
enum Reductions {
  kKnownReduction,  // the signature's type and reduction are constants
  kFloatSums,       // sums and averages of floats of up to 32 bits, whose type is a constant
  kAnyReduction     // each step is a call
};

/// A reduction, as a call signature names it.
template <Reductions kWhich>
class Reducer {
 public:
  /// How many operands a thread holds at once. The calls of kAnyReduction need registers.
  static constexpr unsigned kDepth = kWhich == kAnyReduction ? 2 : 4;

  WARPRAIL_INLINE Reducer(u64 signature, unsigned members)
      : kind_(static_cast<unsigned>(signature >> WARPRAIL_SIGNATURE_SIZE_SHIFT) & 511),
        members_(members) {}

  WARPRAIL_INLINE bool reduces() const { return op() != 0; }

  WARPRAIL_INLINE bool sums_floats() const {
    return type() >= kHalf && type() != kDouble && sums();
  }

  WARPRAIL_INLINE bool averages() const { return op() == WARPRAIL_REDUCE_AVG; }

  /// Whether a Partial has 32 bytes.
  WARPRAIL_INLINE bool widens() const { return type() == kHalf || type() == kBFloat; }

  WARPRAIL_INLINE Partial start(Bits elements) const {
    if (WARPRAIL_MOSTLY(!widens())) return {elements, {}};
    return type() == kHalf ? widen<Float16>(elements) : widen<BFloat16>(elements);
  }

  WARPRAIL_INLINE Partial combine(Partial a, Partial b) const {
    a.low = step(a.low, b.low);
    if (widens()) a.high = step(a.high, b.high);
    return a;
  }

  /// Takes into `result` the operands from the one numbered `first` on, of n in all.
  template <unsigned kCount>
  WARPRAIL_INLINE void accumulate(Partial& result, const Bits (&operands)[kCount], unsigned first,
                                  unsigned n) const {
    result = first == 0 ? start(operands[0]) : combine(result, start(operands[0]));
    WARPRAIL_UNROLLED
    for (unsigned k = 1; k < kCount; ++k) {
      if (first + k < n) result = combine(result, start(operands[k]));
    }
  }

  WARPRAIL_INLINE Bits finish(Partial result) const {
    if (WARPRAIL_RARELY(averages())) {
      result.low = {divide(*this, result.low.low), divide(*this, result.low.high)};
      if (widens()) result.high = {divide(*this, result.high.low), divide(*this, result.high.high)};
    }
    if (WARPRAIL_MOSTLY(!widens())) return result.low;
    return type() == kHalf ? narrow<Float16>(result) : narrow<BFloat16>(result);
  }

 private:
  // A type is its class << 2 | the log of its size.
  static constexpr unsigned kSigned = WARPRAIL_CLASS_SIGNED << 2;
  static constexpr unsigned kUnsigned = WARPRAIL_CLASS_UNSIGNED << 2;
  static constexpr unsigned kHalf = WARPRAIL_CLASS_FLOAT << 2 | 1, kDouble = kHalf + 2;
  static constexpr unsigned kBFloat = WARPRAIL_CLASS_BFLOAT << 2 | 1;

  WARPRAIL_INLINE unsigned type() const { return kind_ & 31; }
  WARPRAIL_INLINE unsigned op() const { return kind_ >> 5; }
  WARPRAIL_INLINE bool sums() const {
    return op() == WARPRAIL_REDUCE_SUM || op() == WARPRAIL_REDUCE_AVG;
  }

  template <class T>
  static WARPRAIL_INLINE Partial widen(Bits elements) {
    const auto pair = [](u64 bits) {
      return bits_of(Element<T>::widen(bits)) | bits_of(Element<T>::widen(bits >> 16)) << 32;
    };
    return {{pair(elements.low), pair(elements.low >> 32)},
            {pair(elements.high), pair(elements.high >> 32)}};
  }

  template <class T>
  static WARPRAIL_INLINE Bits narrow(Partial result) {
    const auto pair = [](u64 bits) {
      return Element<T>::narrow(value_of<float>(bits)) |
             Element<T>::narrow(value_of<float>(bits >> 32)) << 16;
    };
    return {pair(result.low.low) | pair(result.low.high) << 32,
            pair(result.high.low) | pair(result.high.high) << 32};
  }

  /// One step of arithmetic, in the type in which the elements are combined.
  WARPRAIL_INLINE Bits by_type(Bits a, Bits b) const {
    switch (type()) {
      case kSigned:
        return typed<signed char>(a, b);
      case kSigned + 1:
        return typed<short>(a, b);
      case kSigned + 2:
        return typed<int>(a, b);
      case kSigned + 3:
        return typed<long long>(a, b);
      case kUnsigned:
        return typed<unsigned char>(a, b);
      case kUnsigned + 1:
        return typed<unsigned short>(a, b);
      case kUnsigned + 2:
        return typed<unsigned>(a, b);
      case kUnsigned + 3:
        return typed<u64>(a, b);
      case kDouble:
        return typed<double>(a, b);
      default:
        return typed<float>(a, b);
    }
  }

  template <class T, unsigned kOp>
  static WARPRAIL_INLINE Bits apply(Bits a, Bits b) {
    return each_element<T>(a, b, [](T x, T y) { return detail::combine<Element<T>, kOp>(x, y); });
  }

  WARPRAIL_INLINE Bits step(Bits a, Bits b) const {
    if constexpr (kWhich == kKnownReduction) {
      return any_step(a, b);
    } else if constexpr (kWhich == kFloatSums) {
      return apply<float, WARPRAIL_REDUCE_SUM>(a, b);
    } else {
      return called_step(*this, a, b);
    }
  }

  static WARPRAIL_CALLED Bits called_step(Reducer self, Bits a, Bits b) {
    return self.any_step(a, b);
  }

  WARPRAIL_INLINE Bits any_step(Bits a, Bits b) const {
    if (op() == WARPRAIL_REDUCE_AND) return apply<u64, WARPRAIL_REDUCE_AND>(a, b);
    if (op() == WARPRAIL_REDUCE_OR) return apply<u64, WARPRAIL_REDUCE_OR>(a, b);
    if (op() == WARPRAIL_REDUCE_XOR) return apply<u64, WARPRAIL_REDUCE_XOR>(a, b);
    if (op() == WARPRAIL_REDUCE_SUM_MAX) return {a.low + b.low, a.high > b.high ? a.high : b.high};
    return by_type(a, b);
  }

  template <class T>
  WARPRAIL_INLINE Bits typed(Bits a, Bits b) const {
    if (sums()) return apply<T, WARPRAIL_REDUCE_SUM>(a, b);
    if (op() == WARPRAIL_REDUCE_PROD) return apply<T, WARPRAIL_REDUCE_PROD>(a, b);
    if (op() == WARPRAIL_REDUCE_MIN) return apply<T, WARPRAIL_REDUCE_MIN>(a, b);
    return apply<T, WARPRAIL_REDUCE_MAX>(a, b);
  }

  /// Divides 8 bytes of sums by the number of members. Integers are truncated.
  static WARPRAIL_CALLED u64 divide(Reducer self, u64 sums) {
    const unsigned type = self.type(), by = self.members_;
    if (kWhich != kFloatSums && type == kDouble) return bits_of(value_of<double>(sums) / by);
    const bool is_float = kWhich == kFloatSums || type >= kHalf;
    const unsigned width = is_float ? 32 : 8 << type % 4, spare = 64 - width;
    u64 result = 0;
    WARPRAIL_ROLLED
    for (unsigned bit = 0; bit < 64; bit += width) {
      const u64 sum = sums >> bit << spare;  // at the top, where its sign is
      u64 mean;
      if (is_float) {
        mean = bits_of(value_of<float>(sum >> 32) / static_cast<float>(by));
      } else {
        const bool negative = type - kSigned < 4 && sum >> 63 != 0;
        mean = ((negative ? 0 - sum : sum) >> spare) / by;
        if (negative) mean = 0 - mean;
      }
      result |= mean << spare >> spare << bit;
    }
    return result;
  }

  unsigned kind_, members_;
};

constexpr u64 kTypeBits = u64{31} << WARPRAIL_SIGNATURE_SIZE_SHIFT;

/// Whether a signature's elements are of type T.
template <class T>
WARPRAIL_INLINE bool has_type(u64 signature) {
  return (signature & kTypeBits) == kTypeSignature<T>;
}

/// The Reducer for a signature that sums or averages floats of type T.
template <class T>
WARPRAIL_INLINE Reducer<kFloatSums> float_sum(u64 signature, unsigned members) {
  return {(signature & ~kTypeBits) | kTypeSignature<T>, members};
}

/// Combines n operands in their order. load(i) starts the loads of one, of which several are in
/// flight, and take(i, loaded) gives it as a Partial.
template <Reductions kWhich, class Load, class Take>
WARPRAIL_INLINE Partial fold(Reducer<kWhich> reducer, unsigned n, Load load_operand, Take take) {
  constexpr unsigned kDepth = Reducer<kWhich>::kDepth;
  Partial result{};
  WARPRAIL_ROLLED
  for (unsigned first = 0; first < n; first += kDepth) {
    decltype(load_operand(0)) held[kDepth] = {};
    WARPRAIL_UNROLLED
    for (unsigned k = 0; k < kDepth; ++k) {
      if (first + k < n) held[k] = load_operand(first + k);
    }
    WARPRAIL_UNROLLED
    for (unsigned k = 0; k < kDepth; ++k) {
      if (first + k >= n) break;
      const Partial next = take(first + k, held[k]);
      result = k == 0 && first == 0 ? next : reducer.combine(result, next);
    }
  }
  return result;
}

}  // namespace detail
}  // namespace warprail

#endif
