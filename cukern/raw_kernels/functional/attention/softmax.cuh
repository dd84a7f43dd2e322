// The softmax of a thread's two rows of attention, over the tiles of scores that it has seen.
#pragma once
#include "common/reduce.cuh"
#include "common/tile.cuh"
#include "functional/activation.cuh"

constexpr int kConsumers = 2;
constexpr int kTokens = kConsumers * kSlabRows;

class RunningSoftmax {
 public:
  float shrink[2];  // What earlier weights must be multiplied by, to match the latest.

  __device__ explicit RunningSoftmax(double scale) : scale_(scale * kLog2E) {}

  // Turns the scores of the first `keys` columns into weights, and the rest into zeros.
  template <class Scores>
  __device__ void weigh(Scores& scores, int keys) {
#pragma unroll
    for (int i = 0; i < 2 * Scores::kColumns; ++i) scores(i % 2, i / 2) *= scale_;
    if (keys < kTokens) {
#pragma unroll
      for (int i = 0; i < 2 * Scores::kColumns; ++i)
        if (Scores::column(i / 2) >= keys) scores(i % 2, i / 2) = -infinity();
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      float top = greatest_[i], sum = 0;
#pragma unroll
      for (int j = 0; j < Scores::kColumns; ++j) top = fmaxf(top, scores(i, j));
      top = reduce_lanes<4>(top, Greatest{}, kWholeWarp);
#pragma unroll
      for (int j = 0; j < Scores::kColumns; ++j) sum += scores(i, j) = exp2f(scores(i, j) - top);
      shrink[i] = exp2f(greatest_[i] - top);
      greatest_[i] = top, sums_[i] = sums_[i] * shrink[i] + sum;
    }
  }

  // Brings sums of earlier weights to the latest scale.
  template <class Sums>
  __device__ void match(Sums& sums) const {
    if (__ballot_sync(kWholeWarp, shrink[0] != 1 || shrink[1] != 1)) scale_rows(sums, shrink);
  }

  // Divides by all the weights. A row with no finite score gives zeros, as in PyTorch.
  template <class Sums>
  __device__ void divide(Sums& sums) const {
    const auto inverse = [&](int i) {
      const float sum = reduce_lanes<4>(sums_[i], Sum{}, kWholeWarp);
      return sum == 0 ? 0 : 1 / sum;
    };
    scale_rows(sums, {inverse(0), inverse(1)});
  }

 private:
  template <class Sums>
  __device__ static void scale_rows(Sums& sums, const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < 2 * Sums::kColumns; ++i) sums(i % 2, i / 2) *= factors[i % 2];
  }

  const float scale_;
  float greatest_[2] = {-0x1.fffffep127f, -0x1.fffffep127f};
  float sums_[2] = {};  // Of the thread's own columns.
};
