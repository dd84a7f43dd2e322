// Turns bands back into a table with a row for each output and a column for each tap.
#include "sparse/maps/tiled_map.cuh"

__global__ void restore_rows(const int* rows, const int* masks, int* neighbors, int count,
                             BandLayout layout) {
  for (const int64_t item : grid_stride(int64_t(count) * layout.taps)) {
    Digits digits{item};
    const int tap = digits.next(layout.taps), place = digits.next(kBandRows);
    const int64_t band = digits.rest, output = rows[layout.outputs(band) + place];
    const bool written = masks[layout.mask(band, tap / kWordTaps, place)] >> tap % kWordTaps & 1;
    neighbors[output * layout.taps + tap] =
        written ? rows[layout.rows(band, tap) + place] : kNowhere;
  }
}
