// float32 on the tensor cores, as three bfloat16 products.
//
// A value is split into a high part, the nearest bfloat16, and a low part, the bfloat16 nearest to
// the remainder. The terms high x high, high x low and low x high then carry 16 bits of a product,
// over the whole range of float32. A 16-bit value is its own high part, and has only the first
// term.
#pragma once
#include "common/tile.cuh"

template <class Real>
constexpr bool kIsFloat32 = sizeof(Real) == 4;

// The type that the tensor cores are given for a Real.
template <class Real>
struct MmaTypeOf {
  using Type = Real;
};

template <>
struct MmaTypeOf<float> {
  using Type = BFloat16;
};

template <class Real>
using MmaType = typename MmaTypeOf<Real>::Type;

// The high parts and the low parts of two values, each as round_pair() gives them.
struct SplitPair {
  uint32_t high, low;
};

// A high part saturates, or the greatest float32 values would round to infinity.
__device__ inline SplitPair split_pair(float first, float second) {
  uint32_t high;
#if CUKERN_LEVEL == 90
  asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(high) : "f"(second), "f"(first));
#else
  const auto finite = [](float value) { return fmaxf(fminf(value, 0x1.fep127f), -0x1.fep127f); };
  high = round_pair(BFloat16{}, finite(first), finite(second));
#endif
  return {high, round_pair(BFloat16{}, first - __int_as_float(high << 16),
                           second - __int_as_float(high & 0xffff0000))};
}

enum Part { kHigh, kLow };

// Whether the terms with a low part come first. They lose less to truncation while the accumulators
// are still small.
enum TermOrder { kSmallFirst, kLargeFirst };

// Calls product(step, part of A, part of B) for each term of kSteps K steps.
template <class Real, TermOrder kOrder, int kSteps = 1, class Product>
__device__ inline void for_terms(Product product) {
  if constexpr (kOrder == kLargeFirst)
#pragma unroll
    for (int step = 0; step < kSteps; ++step) product(step, kHigh, kHigh);
  if constexpr (kIsFloat32<Real>)
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      product(step, kLow, kHigh), product(step, kHigh, kLow);
  if constexpr (kOrder == kSmallFirst)
#pragma unroll
    for (int step = 0; step < kSteps; ++step) product(step, kHigh, kHigh);
}

// An operand A in registers, for kSteps K steps.
template <class Real, int kSteps, int kAtomsM = 1>
struct Fragments {
  Fragment parts[1 + kIsFloat32<Real>][kSteps][kAtomsM];

  // Splits or rounds two values into one pair of a fragment.
  __device__ void set(int step, int atom, int pair, float first, float second) {
    if constexpr (kIsFloat32<Real>) {
      const SplitPair split = split_pair(first, second);
      parts[kHigh][step][atom].pairs[pair] = split.high;
      parts[kLow][step][atom].pairs[pair] = split.low;
    } else {
      parts[kHigh][step][atom].pairs[pair] = round_pair(Real{}, first, second);
    }
  }

  // Multiplies kCount steps, from step `first` on, by the operands b(step, part).
  template <TermOrder kOrder, int kCount = 1, class Accumulators, class Right>
  __device__ void multiply(Accumulators& acc, int first, Right b, bool accumulate = true) const {
    for_terms<Real, kOrder, kCount>([&](int step, Part of_a, Part of_b) {
      acc.multiply(parts[of_a][first + step], b(first + step, of_b), accumulate);
      accumulate = true;
    });
  }
};
