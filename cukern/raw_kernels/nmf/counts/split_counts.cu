// Splits each whole count into a binomial draw, with the chance `share` for each unit, and the
// rest. A draw depends only on the seed, the row and the feature. A warp owns a row.
#include "common/random.cuh"
#include "linalg/stored.cuh"

// A unit is drawn if its uniform number is under `share`. The numbers are revealed one binary digit
// at a time, which decides half of the units that are left.
__device__ inline int64_t binomial(int64_t undecided, double share, uint64_t seed) {
  int64_t drawn = 0;
  for (uint64_t position = 0; undecided > 0;) {
    int64_t zeros = 0;
    for (int64_t left = undecided; left > 0; left -= 32)
      zeros += __popc(uint32_t(split_mix(seed, position++)) >> (left < 32 ? 32 - left : 0));
    const bool digit = (share *= 2) >= 1;
    share -= digit;
    drawn += digit ? zeros : 0, undecided = digit ? undecided - zeros : zeros;
  }
  return drawn;
}

__global__ void split_counts(CsrRows<double> rows, double* rest, double* drawn, double share,
                             int64_t seed, int64_t first_row) {
  for (const int64_t row : grid_stride<kWarpSize>(rows.n_rows)) {
    const Stored stored = stored_in(rows, row);
    const uint64_t own = split_mix(seed, first_row + row);
    for (int64_t at = stored.begin + lane_index(); at < stored.end; at += kWarpSize) {
      drawn[at] = binomial(int64_t(rows.values[at]), share, split_mix(own, stored.feature(at)));
      rest[at] = rows.values[at] - drawn[at];
    }
  }
}
