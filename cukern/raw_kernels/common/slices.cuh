// A float32 sum is cut into slices of K that do not depend on the batch, so that a sample's bits do
// not either. A small batch gives each slice to another block, and split_k.cu adds them up. In a
// large batch, one block takes them all in turn, and adds them in the same order.
#pragma once
#include "common/tile.cuh"

// Adds the sum of the earlier slices to this one's accumulators, and says whether it is the last.
// Between slices, that sum waits in the block's own part of `scratch`. Both consumers call this.
template <class Accumulators>
__device__ inline bool add_earlier_slices(Accumulators& acc, float* scratch, int slice,
                                          int slices) {
  constexpr int kThreads = 2 * kWarpgroupSize, kInRow = Accumulators::kColumns / 4;
  constexpr int kVectors = Accumulators::kRows * kInRow;
  auto* own =
      (Vector<float, 4>*)scratch + (opaque(blockIdx.x) * kVectors * kThreads + opaque(threadIdx.x));
  const auto at = [&](int vec, int k) -> float& { return acc(vec / kInRow, vec % kInRow * 4 + k); };
  if (slice > 0) {
#pragma unroll
    for (int vec = 0; vec < kVectors; ++vec) {
      const Vector<float, 4> earlier = own[vec * kThreads];
#pragma unroll
      for (int k = 0; k < 4; ++k) at(vec, k) += earlier.values[k];
    }
  }
  if (slice + 1 == slices) return true;
#pragma unroll
  for (int vec = 0; vec < kVectors; ++vec)
    own[vec * kThreads] = {at(vec, 0), at(vec, 1), at(vec, 2), at(vec, 3)};
  return false;
}
