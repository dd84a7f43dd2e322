// Checks the column indices of a CSR matrix. A warp owns a row. `faults[0]` is set if an index is
// out of bounds, and `faults[1]` if a row's indices are unsorted or repeated.
#include "common/base.cuh"

__global__ void check_features(const int* features, const int64_t* starts, int n_rows,
                               int n_features, int* faults) {
  bool is_outside = false, is_unsorted = false;
  for (const int64_t row : grid_stride<kWarpSize>(n_rows)) {
    const int64_t first = starts[row], end = starts[row + 1];
#pragma unroll 4
    for (int64_t at = first + lane_index(); at < end; at += kWarpSize) {
      const int feature = features[at];
      is_outside |= uint32_t(feature) >= uint32_t(n_features);
      is_unsorted |= at > first && features[at - 1] >= feature;
    }
  }
  if (is_outside) atomicExch(faults, 1);
  if (is_unsorted) atomicExch(faults + 1, 1);
}
