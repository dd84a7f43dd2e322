// With missing values, each row has a Gram matrix of its own. Its lower triangle is stored row by
// row, as one row of a factor.
#pragma once
#include "common/base.cuh"

__device__ inline int pair_of(int first, int second) {
  const int greater = max(first, second);
  return greater * (greater + 1) / 2 + min(first, second);
}
