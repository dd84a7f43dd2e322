// The bounding box of some cells, and the first row whose cell is out of range.
//
// All nine words start as zeros and are updated by unsigned atomicMax, so minima are stored
// complemented. Each of the four axes has its minimum and its maximum, offset by 2^31. The last
// word is the first refused row.
#pragma once
#include "common/reduce.cuh"

struct Bounds {
  uint32_t extremes[9] = {};

  __device__ void include(int axis, int place) {
    const uint32_t rank = place ^ 1u << 31;
    extremes[2 * axis] = max(extremes[2 * axis], ~rank);
    extremes[2 * axis + 1] = max(extremes[2 * axis + 1], rank);
  }

  __device__ void refuse(int row) { extremes[8] = max(extremes[8], ~uint32_t(row)); }

  // The whole block calls this.
  __device__ void merge_into(int* words) const {
#pragma unroll
    for (int i = 0; i < 9; ++i) {
      const uint32_t extreme = reduce_block(extremes[i], Max{});
      if (threadIdx.x == 0) atomicMax((uint32_t*)words + i, extreme);
    }
  }
};
