// The sum of the `nearest` least distances in each row. A warp owns a row.
#include "common/select.cuh"

__global__ void nearest_sums(const double* distances, double* sums, int rows, int count,
                             int nearest) {
  for (const int64_t row : grid_stride<kWarpSize>(rows)) {
    const double* own = distances + row * count;
    const double farthest = value_at<kWarpSize>(nearest - 1, count, [&](int i) { return own[i]; });
    double sum = 0;
    int nearer = 0;
    for (int i = lane_index(); i < count; i += kWarpSize)
      if (own[i] < farthest) sum += own[i], ++nearer;
    sum = reduce_lanes(sum, Sum{}) + (nearest - sum_warp(nearer)) * farthest;
    if (lane_index() == 0) sums[row] = sum;
  }
}
