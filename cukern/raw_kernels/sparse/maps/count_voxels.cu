// Counts the voxels that start in each block's range of the sorted points.
#include "sparse/maps/sorted_points.cuh"

__global__ void count_voxels(SortedPoints points, int* counts) {
  int count = 0;
  for (int at = points.first() + threadIdx.x; at < points.end(); at += blockDim.x)
    count += points.starts_voxel(at);
  count = reduce_block(count, Sum{});
  if (threadIdx.x == 0) counts[blockIdx.x] = count;
}
