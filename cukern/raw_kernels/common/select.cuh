// Selects the value of a given rank without sorting. A binary search builds the answer one bit at a
// time, from the highest.
#pragma once
#include "common/reduce.cuh"

// The key at index `place` if key(0) to key(count - 1) were sorted. They are signed integers, and
// none is negative. A team of kLanes lanes calls this together.
template <int kLanes, class Key>
__device__ inline auto key_at(int place, int count, Key key) {
  decltype(key(0)) found = 0;
  for (int bit = 8 * sizeof(found) - 2; bit >= 0; --bit) {
    const auto trial = found | decltype(found)(1) << bit;
    int lower = 0;
#pragma unroll 4
    for (int i = threadIdx.x % kLanes; i < count; i += kLanes) lower += key(i) < trial;
    if (reduce_lanes<kLanes>(lower, Sum{}) <= place) found = trial;
  }
  return found;
}

// The same for doubles that are not negative, which have the same order as their bits.
template <int kLanes, class Value>
__device__ inline double value_at(int place, int count, Value value) {
  return __longlong_as_double(
      key_at<kLanes>(place, count, [&](int i) { return __double_as_longlong(value(i)); }));
}
