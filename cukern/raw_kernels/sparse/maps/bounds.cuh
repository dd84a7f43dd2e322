// The bounding box of some cells, and the first row whose cell is out of range.
//
// All nine words start as ones and are updated by unsigned atomicMin, so maxima are stored
// complemented. Each of the four axes has its minimum and its maximum, offset by 2^31. The last
// word is the first refused row.
#pragma once
#include "common/reduce.cuh"

struct Bounds {
  uint32_t extremes[9] = {~0u, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u, ~0u};

  __device__ static uint32_t rank(int place) { return place ^ 1u << 31; }

  __device__ void include(int axis, int place) {
    extremes[2 * axis] = min(extremes[2 * axis], rank(place));
    extremes[2 * axis + 1] = min(extremes[2 * axis + 1], ~rank(place));
  }

  __device__ void refuse(int row) { extremes[8] = min(extremes[8], uint32_t(row)); }

  // The whole block calls this.
  __device__ void merge_into(int* words) const {
#pragma unroll
    for (int i = 0; i < 9; ++i) {
      const uint32_t extreme = reduce_block(extremes[i], Min{});
      if (threadIdx.x == 0) atomicMin((uint32_t*)words + i, extreme);
    }
  }
};
