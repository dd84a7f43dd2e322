// The second step of a sparse transpose: an exclusive scan of each column's counts over the blocks
// of rows. `totals` gets each column's sum. A thread takes a column.
#include "common/base.cuh"

__global__ void scan_counts(int* counts, int* totals, int row_blocks, int64_t n_columns) {
  for (const int64_t column : grid_stride(n_columns)) {
    int total = 0;
#pragma unroll 8
    for (int row_block = 0; row_block < row_blocks; ++row_block) {
      const int count = counts[row_block * n_columns + column];
      counts[row_block * n_columns + column] = total;
      total += count;
    }
    totals[column] = total;
  }
}
