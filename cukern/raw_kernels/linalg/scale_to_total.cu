// Scales each row of float64 values that are not negative to a given sum. A row of zeros stays so.
// A warp owns a row.
#include "common/reduce.cuh"
#include "linalg/stored.cuh"

template <class Rows>
__global__ void scale_to_total(Rows rows, double* scaled, double total) {
  for (const int64_t row : grid_stride<kWarpSize>(rows.n_rows)) {
    const Stored stored = stored_in(rows, row);
    double sum = 0;
    for (int64_t at = stored.begin + lane_index(); at < stored.end; at += kWarpSize)
      sum += rows.values[at];
    sum = reduce_lanes(sum, Sum{});
    const double factor = sum > 0 ? total / sum : 0;
    for (int64_t at = stored.begin + lane_index(); at < stored.end; at += kWarpSize)
      scaled[at] = rows.values[at] * factor;
  }
}
