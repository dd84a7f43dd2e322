// The box around some cells, and the first row that has no cell in range.
//
// Its nine words start as zeros. They get, in the order of unsigned integers, the greatest ~place
// and place on each axis, and then the greatest ~row of those rows.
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
      const uint32_t extreme = reduce_block(extremes[i], Greatest{});
      if (threadIdx.x == 0) atomicMax((uint32_t*)words + i, extreme);
    }
  }
};
