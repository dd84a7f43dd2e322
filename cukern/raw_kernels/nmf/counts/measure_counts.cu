// Finds each row's sum, and how many of its float64 values are in a chosen feature and not zero.
// Every feature is chosen if `places` is null. It sets `has_fraction` if a value is no whole
// number. A warp owns a row.
#include "common/reduce.cuh"
#include "linalg/stored.cuh"

template <class Rows>
__global__ void measure_counts(Rows rows, const int* places, double* totals, int* lengths,
                               int* has_fraction) {
  for (const int64_t row : grid_stride<kWarpSize>(rows.n_rows)) {
    const Stored stored = stored_in(rows, row);
    double sum = 0;
    int length = 0, fractions = 0;
    for (int64_t at = stored.begin + lane_index(); at < stored.end; at += kWarpSize) {
      const double value = rows.values[at];
      sum += value, fractions |= value != floor(value);
      length += value != 0 && (!places || places[stored.feature(at)] != kNowhere);
    }
    sum = reduce_lanes(sum, Sum{}), length = sum_warp(length);
    if (lane_index() == 0) totals[row] = sum, lengths[row] = length;
    if (fractions) atomicExch(has_fraction, 1);
  }
}
