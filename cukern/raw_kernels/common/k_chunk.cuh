// Tile products of float32, float16 or bfloat16 matrices, written once.
//
// A unit is 32 bytes of a row, and becomes two Vec8s of an operand. For a 16-bit type those are
// its sixteen values. Eight float32 values are each split into a bfloat16 and the bfloat16 nearest
// to what that leaves: a Vec8 of high parts and one of low parts. High x high, high x low and
// low x high then carry 16 bits of a product, over the whole range of float32.
#pragma once
#include "common/tile.cuh"
#include "common/vectors.cuh"

template <class Real>
constexpr int kUnitDepth = 2 * kFullVector<Real>;

template <class Real>
constexpr bool kIsSplit = sizeof(Real) == 4;

// The type that the tensor cores are given for a Real.
template <class Real>
struct PartOf {
  using Type = Real;
};

template <>
struct PartOf<float> {
  using Type = BFloat16;
};

template <class Real>
using Part = typename PartOf<Real>::Type;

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

template <class Real>
struct Unit {
  Vector<Real, kFullVector<Real>> halves[2];

  // The arguments are those of read_run(), which reads each half.
  template <bool kWhole>
  __device__ static Unit read(const Real* first, int64_t step, int count) {
    constexpr int kHalf = kFullVector<Real>;
    return {{read_run<kHalf, kWhole>(first, step, count),
             read_run<kHalf, kWhole>(first + kHalf * (kWhole ? 1 : step), step, count - kHalf)}};
  }

  __device__ void store(Vec8<Part<Real>>* first, Vec8<Part<Real>>* second) const {
    if constexpr (kIsSplit<Real>) {
      Vector<uint32_t, 4> high, low;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float* values = halves[i / 2].values + i % 2 * 2;
        const SplitPair pair = split_pair(values[0], values[1]);
        high.values[i] = pair.high, low.values[i] = pair.low;
      }
      *(Vector<uint32_t, 4>*)first = high, *(Vector<uint32_t, 4>*)second = low;
    } else {
      *first = halves[0], *second = halves[1];
    }
  }
};

// The operand made of one part of a split unit, then the same part of the unit at `next`.
__device__ inline Operand same_parts(Operand unit, Operand next, bool low) {
  return {unit.first + low * unit.gap, next.first - unit.first, unit.pitch, unit.slab_pitch};
}

// Multiplies kCount pairs of units, a(i) by b(i), which lie at rising addresses. Two split units
// take three steps, and one left over takes two.
template <class Real, int kCount, class Sums, class Left, class Right>
__device__ inline void multiply_units(Sums& sums, Left a, Right b, bool keep) {
  sums.begin();
#pragma unroll
  for (int i = 0; i < kCount; i += kIsSplit<Real> ? 2 : 1) {
    if constexpr (!kIsSplit<Real>) {
      sums.multiply(a(i), b(i), keep || i > 0);
    } else if (i + 1 < kCount) {
      const auto left = [&](bool low) { return same_parts(a(i), a(i + 1), low); };
      const auto right = [&](bool low) { return same_parts(b(i), b(i + 1), low); };
      sums.multiply(left(true), right(false), keep || i > 0);
      sums.multiply(left(false), right(true), true);
      sums.multiply(left(false), right(false), true);
    } else {
      sums.multiply(a(i), same_parts(b(i), b(i), true), keep || i > 0);
      sums.multiply(a(i), same_parts(b(i), b(i), false), true);
    }
  }
  sums.commit();
}

// The same for 1 to kMost batches of kBatch units. ptxas keeps wgmma asynchronous only in
// straight-line code, so each length gets its own branch.
template <class Real, int kMost, int kBatch = 1, class Sums, class Left, class Right>
__device__ inline void multiply_some_units(Sums& sums, int batches, Left a, Right b, bool keep) {
  if constexpr (kMost > 1)
    if (batches < kMost)
      return multiply_some_units<Real, kMost - 1, kBatch>(sums, batches, a, b, keep);
  multiply_units<Real, kMost * kBatch>(sums, a, b, keep);
}
