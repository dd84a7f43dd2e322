// Multiplies each stored value by its row's factor, if there are any, and by its feature's. A warp
// owns a row.
#include "linalg/stored.cuh"

template <class Real>
__global__ void scale_counts(CsrRows<double> rows, const double* factors, Real* scaled) {
  for (const int64_t row : grid_stride<kWarpSize>(rows.n_rows)) {
    const Stored stored = stored_in(rows, row);
    const double own = row_factor(rows.factors, row);
    for (int64_t at = stored.begin + lane_index(); at < stored.end; at += kWarpSize)
      scaled[at] = rows.values[at] * own * factors[stored.feature(at)];
  }
}
