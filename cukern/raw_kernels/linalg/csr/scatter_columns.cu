// The last step of a sparse transpose: each entry goes to the next position that its block of rows
// has in its column. A thread block takes its rows one at a time, so that the result is sorted. A
// row's own entries may be in any order, and those that repeat a column end side by side.
#include "common/rows.cuh"

template <class Real>
__global__ void scatter_columns(CsrRows<Real> matrix, const int* row_blocks,
                                const int64_t* column_starts, int* counts, Real* values,
                                int* rows) {
  int* own = counts + int64_t(blockIdx.x) * matrix.n_features;
  for (int row = row_blocks[blockIdx.x]; row < row_blocks[blockIdx.x + 1]; ++row) {
    for (int64_t at = matrix.starts[row] + threadIdx.x; at < matrix.starts[row + 1];
         at += blockDim.x) {
      const int column = matrix.features[at];
      const int64_t place = column_starts[column] + atomicAdd(own + column, 1);
      values[place] = matrix.values[at], rows[place] = row;
    }
    __syncthreads();
  }
}
