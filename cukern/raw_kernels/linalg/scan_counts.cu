// The second step of a sparse transpose: each band's count becomes that of the bands before it, and
// `totals` gets each column's. A thread takes a column.
#include "common/base.cuh"

__global__ void scan_bands(int* counts, int* totals, int bands, int64_t n_columns) {
  for (const int64_t column : grid_stride(n_columns)) {
    int total = 0;
#pragma unroll 8
    for (int band = 0; band < bands; ++band) {
      const int count = counts[band * n_columns + column];
      counts[band * n_columns + column] = total;
      total += count;
    }
    totals[column] = total;
  }
}
