// The rows' potentials in k-means++, and how a row is drawn by them.
#pragma once
#include "common/rows.cuh"

// A row's potential is its weight times its squared distance to the closest center so far, or just
// its weight before there is a center. A row without a direction has none. Potentials are summed in
// chunks of rows, with a block for each chunk.
struct Potentials {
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

// Returns the first index at which the running sum of `potential` exceeds `target`, and subtracts
// the sum before that index from `target`. A warp narrows the range 32-fold in each round. Whatever
// the rounding, it picks an index with zero potential only if all are zero.
template <class Potential>
__device__ inline int64_t find(const Potential& potential, int64_t begin, int64_t end,
                               double& target) {
  while (end - begin > 1) {
    const int64_t length = ceil_div<int64_t>(end - begin, kWarpSize),
                  own = begin + lane_index() * length;
    double own_sum = 0, running = 0, before = 0;
#pragma unroll 8
    for (int64_t i = own; i < min(own + length, end); ++i) own_sum += potential[i];
    int found = 0;
#pragma unroll
    for (int lane = 0; lane < kWarpSize; ++lane) {
      const double sum = __shfl_sync(kWholeWarp, own_sum, lane);
      if (sum > 0 && running <= target) found = lane, before = running;
      running += sum;
    }
    target -= before;
    begin += found * length;
    end = min(begin + length, end);
  }
  return begin;
}
