// Merges the `parts` partial moments of each group, from chunk_moments.cu, into its Statistics. A
// block takes a group.
#include "common/reduce.cuh"
#include "functional/norm/norm.cuh"

__global__ void merge_moments(const double* moments, double* statistics, int64_t parts, Norm norm) {
  const double* own = moments + blockIdx.x * parts * 3;
  const double count = norm.pixels * norm.group_channels, pivot = own[1];
  double sum = 0, squares = 0;
  for (int64_t i = threadIdx.x; i < parts; i += blockDim.x)
    sum += own[3 * i] * (own[3 * i + 1] - pivot);
  const double mean = pivot + reduce_block(sum, Sum{}) / count;
  for (int64_t i = threadIdx.x; i < parts; i += blockDim.x)
    squares += own[3 * i + 2] + own[3 * i] * (own[3 * i + 1] - mean) * (own[3 * i + 1] - mean);
  const double variance = reduce_block(squares, Sum{}) / count;
  if (threadIdx.x == 0)
    ((Statistics*)statistics)[blockIdx.x] = Statistics::of(mean, variance, norm.eps);
}
