// Points sorted by cell. A block takes a contiguous range of them.
#pragma once
#include "common/numbers.cuh"
#include "common/reduce.cuh"

struct SortedPoints {
  const int* cells;
  const int* order;
  int items;
  int per_block;

  __device__ int first() const { return blockIdx.x * per_block; }
  __device__ int end() const { return min(first() + per_block, items); }
  __device__ Vector<int, 4> cell(int at) const { return ((const Vector<int, 4>*)cells)[order[at]]; }

  __device__ bool starts_voxel(int at) const {
    if (at == 0) return true;
    const auto own = cell(at), previous = cell(at - 1);
    bool differs = false;
#pragma unroll
    for (int axis = 0; axis < 4; ++axis) differs |= own.values[axis] != previous.values[axis];
    return differs;
  }
};
