// Numbers the voxels of sorted points. `inverse` gets each point's voxel, `coords` the last
// `columns` coordinates of each voxel's cell, and `starts` the position of each voxel's first
// point, followed by the number of points.
#include "sparse/maps/sorted_points.cuh"

__global__ void number_voxels(SortedPoints points, const int* counts, int64_t* inverse, int* coords,
                              int* starts, int columns) {
  int earlier = 0;
  for (int block = threadIdx.x; block < blockIdx.x; block += blockDim.x) earlier += counts[block];
  earlier = reduce_block(earlier, Sum{});
  for (int first = points.first(); first < points.end(); first += blockDim.x) {
    const int at = first + threadIdx.x;
    const bool exists = at < points.end(), is_start = exists && points.starts_voxel(at);
    const Scanned started = scan_block(is_start);
    const int64_t voxel = earlier + started.before + is_start - 1;
    earlier += started.total;
    if (exists) inverse[points.order[at]] = voxel;
    if (exists && at == points.items - 1) starts[voxel + 1] = points.items;
    if (!is_start) continue;
    starts[voxel] = at;
    const auto cell = points.cell(at);
#pragma unroll
    for (int axis = 0; axis < 4; ++axis)
      if (axis + columns >= 4) coords[(voxel + 1) * columns - 4 + axis] = cell.values[axis];
  }
}
