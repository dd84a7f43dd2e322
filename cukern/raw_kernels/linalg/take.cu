// Picks values out of an array.
#include "common/base.cuh"

__global__ void take(const int* values, const int64_t* places, int* taken, int64_t count) {
  for (const int64_t i : grid_stride(count)) taken[i] = values[places[i]];
}
