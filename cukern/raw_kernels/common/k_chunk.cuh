// Tile products of float32, float16 or bfloat16 matrices, through one interface.
//
// A K chunk is 32 bytes of a row, and becomes two Vec8s of an operand. For a 16-bit type those hold
// its sixteen values. For float32 they hold the high and the low parts of its eight (see
// split.cuh).
#pragma once
#include "common/split.cuh"
#include "common/vectors.cuh"

template <class Real>
constexpr int kChunkK = 2 * kFullVector<Real>;

template <class Real>
struct KChunk {
  Vector<Real, kFullVector<Real>> halves[2];

  // Takes the arguments of load_vector().
  template <bool kAligned>
  __device__ static KChunk read(const Real* first, int64_t stride, int count) {
    constexpr int kHalf = kFullVector<Real>;
    return {{load_vector<kHalf, kAligned>(first, stride, count),
             load_vector<kHalf, kAligned>(first + kHalf * (kAligned ? 1 : stride), stride,
                                          count - kHalf)}};
  }

  __device__ void store(Vec8<MmaType<Real>>* first, Vec8<MmaType<Real>>* second) const {
    if constexpr (kIsFloat32<Real>) {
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

// Joins the high parts, or the low parts, of two float32 K chunks into one operand.
__device__ inline Operand same_parts(Operand k_chunk, Operand next, Part part) {
  return {k_chunk.first + part * k_chunk.gap, next.first - k_chunk.first, k_chunk.pitch,
          k_chunk.atom_pitch};
}

// Multiplies a(i) by b(i) for kCount K chunks, which lie at rising addresses. In float32, a pair of
// chunks takes three K steps, and an odd one at the end takes two.
template <class Real, int kCount, class Accumulators, class Left, class Right>
__device__ inline void multiply_k_chunks(Accumulators& acc, Left a, Right b, bool accumulate) {
  acc.begin();
#pragma unroll
  for (int i = 0; i < kCount; i += kIsFloat32<Real> ? 2 : 1) {
    if constexpr (!kIsFloat32<Real>) {
      acc.multiply(a(i), b(i), accumulate || i > 0);
    } else if (i + 1 < kCount) {
      for_terms<Real, kSmallFirst>([&](int, Part of_a, Part of_b) {
        const bool is_first = i == 0 && of_a == kLow;
        acc.multiply(same_parts(a(i), a(i + 1), of_a), same_parts(b(i), b(i + 1), of_b),
                     accumulate || !is_first);
      });
    } else {
      acc.multiply(a(i), same_parts(b(i), b(i), kLow), accumulate || i > 0);
      acc.multiply(a(i), same_parts(b(i), b(i), kHigh), true);
    }
  }
  acc.commit();
}

// The same for 1 to kMost batches of kBatch chunks. ptxas keeps wgmma asynchronous only in
// straight-line code, so each length gets its own branch.
template <class Real, int kMost, int kBatch = 1, class Accumulators, class Left, class Right>
__device__ inline void multiply_up_to(Accumulators& acc, int batches, Left a, Right b,
                                      bool accumulate) {
  if constexpr (kMost > 1)
    if (batches < kMost)
      return multiply_up_to<Real, kMost - 1, kBatch>(acc, batches, a, b, accumulate);
  multiply_k_chunks<Real, kMost * kBatch>(acc, a, b, accumulate);
}
