// The product of float64_tile.cuh in compensated float32, for cards that are slow at float64. It
// has the same layout, but both operands are FloatPairs. No row of A or column of B may be longer
// than 1.
//
// A sum starts at 3, so it stays between 2 and 4. What each multiply-add then rounds away is found
// with two more operations. The result errs by under 2^-42 for each k.
#pragma once
#include "common/numbers.cuh"

template <int kTileN>
class PairTile {
 public:
  static constexpr int kPitch = kTileN + 2;

  __device__ PairTile() {
#pragma unroll
    for (int item = 0; item < kTileN / 2; ++item) sums_[item] = {kStart, 0};
  }

  __device__ void add(const FloatPair (&a)[2][2], const double* b) {
    const auto* right = (const FloatPair*)b + lane_index() % 4 * 2;
#pragma unroll 1
    for (int lane = 0; lane < 4; ++lane)
#pragma unroll
      for (int item = 0; item < 4; ++item) {
        const int i = item % 2, k = item / 2;
        const FloatPair left{__shfl_sync(kWholeWarp, a[i][k].high, lane, 4),
                             __shfl_sync(kWholeWarp, a[i][k].low, lane, 4)};
#pragma unroll
        for (int j = 0; j < kTileN / 4; ++j)
          add_product(sums_[j / 2 * 4 + 2 * i + j % 2], left,
                      right[(2 * lane + k) * kPitch + j / 2 * 8 + j % 2]);
      }
    // Keeps the low parts small, and so their own rounding.
#pragma unroll
    for (int item = 0; item < kTileN / 2; ++item) {
      const auto [high, low] = sums_[item];
      sums_[item] = {high + low, high - (high + low) + low};
    }
  }

  // Accumulator j of row i, in a group of eight columns.
  __device__ FloatPair operator()(int eight, int i, int j) const {
    const auto [high, low] = sums_[4 * eight + 2 * i + j];
    return {high - kStart, low};
  }

 private:
  static constexpr float kStart = 3;

  __device__ static void add_product(FloatPair& sum, FloatPair a, FloatPair b) {
    const float high = fmaf(a.high, b.high, sum.high);
    const float rest = fmaf(a.high, b.high, sum.high - high);
    sum = {high, sum.low + fmaf(a.high, b.low, fmaf(a.low, b.high, rest))};
  }

  FloatPair sums_[kTileN / 2];
};
