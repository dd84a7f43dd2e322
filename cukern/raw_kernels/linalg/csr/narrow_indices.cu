// Converts 64-bit indices to 32 bits. One that does not fit becomes negative, so that it is found
// to be out of bounds.
#include "common/base.cuh"

__global__ void narrow_indices(const int64_t* indices, int64_t count, int* narrowed) {
  for (const int64_t i : grid_stride(count))
    narrowed[i] = indices[i] == int(indices[i]) ? int(indices[i]) : kNowhere;
}
