// Gathers values from an array, as numpy.take does.
#include "common/base.cuh"

__global__ void take(const int* values, const int64_t* places, int* taken, int64_t count) {
  for (const int64_t i : grid_stride(count)) taken[i] = values[places[i]];
}
