// Finds the greatest magnitude in each column of a float32 matrix, and then that in each row. They
// are stored as bits, which order as magnitudes do, and must start as zeros. A warp takes a row,
// and dynamic shared memory holds the block's peaks of the columns.
#include "common/reduce.cuh"

__global__ void find_peaks(const float* matrix, float* peaks, int rows, int columns) {
  int *own = (int*)dynamic_shared(), *bits = (int*)peaks;
  for (int column = threadIdx.x; column < columns; column += blockDim.x) own[column] = 0;
  __syncthreads();
  for (const int64_t row : grid_stride<kWarpSize>(rows)) {
    int peak = 0;
#pragma unroll 8
    for (int column = lane_index(); column < columns; column += kWarpSize) {
      const int size = __float_as_int(matrix[row * columns + column]) & 0x7fffffff;
      atomicMax(own + column, size);
      peak = max(peak, size);
    }
    peak = max_warp(peak);
    if (lane_index() == 0) bits[columns + row] = peak;
  }
  __syncthreads();
  for (int column = threadIdx.x; column < columns; column += blockDim.x)
    atomicMax(bits + column, own[column]);
}
