// Selects the value of a given rank without sorting. Non-negative doubles have the same order as
// their bits, so a binary search builds the answer one bit at a time, from the highest.
#pragma once
#include "common/reduce.cuh"

// The value at index `place` if value(0) to value(count - 1) were sorted. A team of kLanes lanes
// calls this together.
template <int kLanes, class Value>
__device__ inline double value_at(int place, int count, Value value) {
  int64_t found = 0;
  for (int bit = 62; bit >= 0; --bit) {
    const int64_t trial = found | int64_t(1) << bit;
    int lower = 0;
#pragma unroll 4
    for (int i = threadIdx.x % kLanes; i < count; i += kLanes)
      lower += __double_as_longlong(value(i)) < trial;
    if (reduce_lanes<kLanes>(lower, Sum{}) <= place) found = trial;
  }
  return __longlong_as_double(found);
}
