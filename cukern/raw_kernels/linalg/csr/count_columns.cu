// The first step of a sparse transpose: counts the entries that each block of rows has in each
// column. `counts` is [row block][column], and starts as zeros. `row_blocks` has the first row of
// each, and a thread block takes one.
#include "common/base.cuh"

__global__ void count_columns(const int* columns, const int64_t* starts, const int* row_blocks,
                              int* counts, int64_t n_columns) {
  const int64_t end = starts[row_blocks[blockIdx.x + 1]];
  for (int64_t at = starts[row_blocks[blockIdx.x]] + threadIdx.x; at < end; at += blockDim.x)
    atomicAdd(counts + blockIdx.x * n_columns + columns[at], 1);
}
