// Which columns of a stack go through the tensor cores: `used` for each member, which has `pitch`.
// Both are even, so a pair of columns stays together. Those past the pitch count as zeros.
#pragma once
#include "common/base.cuh"

struct UsedColumns {
  int pitch;
  int used;
  int columns;  // Of all members together.

  __device__ int unpacked(uint32_t column) const { return column + column / used * (pitch - used); }
  __device__ bool exists(uint32_t column) const {
    return column < columns && column % used < pitch;
  }
};
