// Writes a sparse matrix's entries into a dense one that starts as zeros. A warp owns a row.
#include "common/rows.cuh"

template <class Real>
__global__ void expand_rows(CsrRows<Real> matrix, Real* dense) {
  for (const int64_t row : grid_stride<kWarpSize>(matrix.n_rows))
#pragma unroll 4
    for (int64_t at = matrix.starts[row] + lane_index(); at < matrix.starts[row + 1];
         at += kWarpSize)
      dense[row * matrix.n_features + matrix.features[at]] = matrix.values[at];
}
