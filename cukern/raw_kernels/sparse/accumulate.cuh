// One step of a sum or a maximum over rows of features.
#pragma once
#include "common/vectors.cuh"

// NaN propagates. With `starts_max`, the row replaces what has been found, even if it is less.
template <class Real, int kLength>
__device__ inline void accumulate(Promoted<Real> (&found)[kLength],
                                  const Vector<Real, kLength>& row, bool takes_max,
                                  bool starts_max) {
#pragma unroll
  for (int k = 0; k < kLength; ++k) {
    const auto value = promote(row.values[k]);
    const bool wins = starts_max || value > found[k] || value != value;
    found[k] = !takes_max ? found[k] + value : wins ? value : found[k];
  }
}
