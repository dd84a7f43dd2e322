// Sums of each feature's squared deviations from its mean.
#include "common/reduce.cuh"
#include "common/rows.cuh"

// A thread takes every `ranges`-th row of one feature, and `parts` is [range][feature].
__global__ void dense_deviations(const double* values, const double* means, double* parts,
                                 int n_rows, int n_features, int ranges) {
  for (const int64_t item : grid_stride(int64_t(ranges) * n_features)) {
    Unravel index{item};
    const int feature = index.next(n_features);
    double sum = 0;
#pragma unroll 4
    for (int64_t row = index.rest; row < n_rows; row += ranges) {
      const double deviation = values[row * n_features + feature] - means[feature];
      sum += deviation * deviation;
    }
    parts[item] = sum;
  }
}

// Takes the transpose, whose rows are features. A warp owns one.
__global__ void csr_deviations(CsrRows<double> features, const double* means, double* sums) {
  for (const int64_t feature : grid_stride<kWarpSize>(features.n_rows)) {
    const double mean = means[feature];
    double sum = 0;
    features.for_stored<kWarpSize>(feature, 1,
                                   [&](int, double x) { sum += (x - mean) * (x - mean); });
    const int64_t stored = features.starts[feature + 1] - features.starts[feature];
    sum = reduce_lanes(sum, Sum{}) + (features.n_features - stored) * mean * mean;
    if (lane_index() == 0) sums[feature] = sum;
  }
}
