// Adds one array to another.
#include "common/base.cuh"

template <class Part, class Total>
__global__ void add(const Part* part, Total* total, int64_t count) {
  for (const int64_t i : grid_stride(count)) total[i] += part[i];
}
