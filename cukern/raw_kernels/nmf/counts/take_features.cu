// Copies the float64 values that measure_counts.cu counted into CSR form, in their order. Feature j
// becomes places[j], unless that is null. A warp owns a row.
#include "linalg/stored.cuh"

template <class Rows>
__global__ void take_features(Rows rows, const int* places, const int64_t* starts, double* values,
                              int* features) {
  for (const int64_t row : grid_stride<kWarpSize>(rows.n_rows)) {
    const Stored stored = stored_in(rows, row);
    int64_t next = starts[row];
    for (int64_t first = stored.begin; first < stored.end; first += kWarpSize) {
      const int64_t at = first + lane_index();
      const double value = at < stored.end ? rows.values[at] : 0;
      const int place = value == 0 ? kNowhere
                        : places   ? places[stored.feature(at)]
                                   : stored.feature(at);
      const uint32_t taken = __ballot_sync(kWholeWarp, place != kNowhere);
      const int64_t own = next + __popc(taken & ((1u << lane_index()) - 1));
      if (place != kNowhere) values[own] = value, features[own] = place;
      next += __popc(taken);
    }
  }
}
