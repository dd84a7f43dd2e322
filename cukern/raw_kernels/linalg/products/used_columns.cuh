// Which columns of a stack go through the tensor cores: the first `used` of each member's `pitch`.
// Both are even, so a pair of columns stays together.
#pragma once
#include "common/base.cuh"

struct UsedColumns {
  int pitch;
  int used;
  int columns;  // Of all members together.

  __device__ int unpacked(uint32_t column) const { return column + column / used * (pitch - used); }
};
