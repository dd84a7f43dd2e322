// Adds one array to another.
#include "common/base.cuh"

template <class Real>
__global__ void add(const Real* part, Real* total, int64_t count) {
  for (const int64_t i : grid_stride(count)) total[i] += part[i];
}
