// The last step of a sparse transpose: each entry goes to the next place that its band has in its
// column. A block takes a band, a row at a time, so that the result is sorted. A row has no column
// twice, so its entries cannot collide.
#include "common/rows.cuh"

template <class Real>
__global__ void scatter_columns(CsrRows<Real> matrix, const int* bands,
                                const int64_t* column_starts, int* counts, Real* values,
                                int* rows) {
  int* own = counts + int64_t(blockIdx.x) * matrix.n_features;
  for (int row = bands[blockIdx.x]; row < bands[blockIdx.x + 1]; ++row) {
    for (int64_t at = matrix.starts[row] + threadIdx.x; at < matrix.starts[row + 1];
         at += blockDim.x) {
      const int column = matrix.features[at];
      const int64_t place = column_starts[column] + own[column]++;
      values[place] = matrix.values[at], rows[place] = row;
    }
    __syncthreads();
  }
}
