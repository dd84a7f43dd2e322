// The online softmax of a thread's two rows of scores, over the tiles of keys that it has seen.
#pragma once
#include "common/reduce.cuh"
#include "common/tile.cuh"
#include "functional/activation.cuh"

constexpr int kConsumers = 2;
constexpr int kTokens = kConsumers * kAtomM;

// Rounds a tile of weights into the operand A of their product with the values.
template <class Real, class Weights>
__device__ inline void round_weights(Weights& weights, Fragment (&steps)[kTokens / kAtomK]) {
#pragma unroll
  for (int pair = 0; pair < kTokens / 4; ++pair)
    steps[pair / 4].pairs[pair % 4] =
        round_pair(Real{}, weights(pair % 2, pair / 2 * 2), weights(pair % 2, pair / 2 * 2 + 1));
}

class RunningSoftmax {
 public:
  float correction[2];  // The factor that brings earlier weights to the latest maximum.

  __device__ explicit RunningSoftmax(double scale) : scale_(scale * kLog2E) {}

  // Turns the scores of the first `keys` columns into weights, and the rest into zeros.
  template <class Scores>
  __device__ void update(Scores& scores, int keys) {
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
      top = reduce_lanes<4>(top, Max{}, kWholeWarp);
#pragma unroll
      for (int j = 0; j < Scores::kColumns; ++j) sum += scores(i, j) = exp2f(scores(i, j) - top);
      correction[i] = exp2f(greatest_[i] - top);
      greatest_[i] = top, sums_[i] = sums_[i] * correction[i] + sum;
    }
  }

  // Applies the correction to accumulators that hold earlier weights.
  template <class Accumulators>
  __device__ void rescale(Accumulators& acc) const {
    if (__ballot_sync(kWholeWarp, correction[0] != 1 || correction[1] != 1))
      scale_rows(acc, correction);
  }

  // Divides by the sum of all the weights. A row with no finite score gives zeros, as in PyTorch.
  template <class Accumulators>
  __device__ void divide(Accumulators& acc) const {
    const auto inverse = [&](int i) {
      const float sum = reduce_lanes<4>(sums_[i], Sum{}, kWholeWarp);
      return sum == 0 ? 0 : 1 / sum;
    };
    scale_rows(acc, {inverse(0), inverse(1)});
  }

 private:
  template <class Accumulators>
  __device__ static void scale_rows(Accumulators& acc, const float (&factors)[2]) {
#pragma unroll
    for (int i = 0; i < 2 * Accumulators::kColumns; ++i) acc(i % 2, i / 2) *= factors[i % 2];
  }

  const float scale_;
  float greatest_[2] = {-0x1.fffffep127f, -0x1.fffffep127f};
  float sums_[2] = {};  // Of the thread's own columns.
};
