// What the kernels of k-means++ share.
#pragma once
#include "common/rows.cuh"

constexpr int kTrialsPerFlag = 16;

// A row's mass is its weight times its squared distance to the closest center so far, or just its
// weight before there is one. A row without a direction has none. Masses are summed by chunks of
// rows, one block a chunk.
struct Masses {
  Weights weights;
  const double* factors;
  double* closest;
  double* chunk_sums;
  int n_rows;
  int chunk_rows;

  __device__ double operator[](int64_t row) const {
    return weights[row] * (closest ? closest[row] : row_factor(factors, row) != 0);
  }
  __device__ int64_t chunk_begin(int64_t chunk) const { return chunk * chunk_rows; }
  __device__ int64_t chunk_end(int64_t chunk) const {
    return min(chunk_begin(chunk + 1), int64_t(n_rows));
  }
};
