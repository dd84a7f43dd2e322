// Finds the greatest magnitude in each column of a float32 matrix, and then that in each row. They
// are stored as bits, which order as magnitudes do, and must start as zeros. Each band of columns
// has the same number of blocks, in which a warp takes a row at a time.
#include "common/reduce.cuh"

constexpr int kBandColumns = 2048;

__global__ void find_peaks(const float* matrix, float* peaks, int rows, int columns) {
  int *own = block_shared<int[kBandColumns]>(), *bits = (int*)peaks;
  const int bands = ceil_div(columns, kBandColumns), warps = blockDim.x / kWarpSize;
  const int first = blockIdx.x % bands * kBandColumns, width = min(columns - first, kBandColumns);
  for (int column = threadIdx.x; column < width; column += blockDim.x) own[column] = 0;
  __syncthreads();
  for (int64_t row = blockIdx.x / bands * warps + threadIdx.x / kWarpSize; row < rows;
       row += gridDim.x / bands * warps) {
    int peak = 0;
#pragma unroll 8
    for (int column = lane_index(); column < width; column += kWarpSize) {
      const int size = __float_as_int(matrix[row * columns + first + column]) & 0x7fffffff;
      atomicMax(own + column, size);
      peak = max(peak, size);
    }
    peak = max_warp(peak);
    if (lane_index() == 0) atomicMax(bits + columns + row, peak);
  }
  __syncthreads();
  for (int column = threadIdx.x; column < width; column += blockDim.x)
    atomicMax(bits + first + column, own[column]);
}
