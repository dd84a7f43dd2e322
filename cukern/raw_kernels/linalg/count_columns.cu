// The first step of a sparse transpose: how many entries each band of rows has in each column.
// `counts` is [band][column], and starts as zeros. A block takes a band.
#include "common/base.cuh"

__global__ void count_columns(const int* columns, const int64_t* starts, const int* bands,
                              int* counts, int64_t n_columns) {
  const int64_t end = starts[bands[blockIdx.x + 1]];
  for (int64_t at = starts[bands[blockIdx.x]] + threadIdx.x; at < end; at += blockDim.x)
    atomicAdd(counts + blockIdx.x * n_columns + columns[at], 1);
}
