// Converts a tiled map back into a table, with a row for each output and a column for each tap.
#include "sparse/maps/tiled_map.cuh"

__global__ void export_table(const int* rows, const int* masks, int* neighbors, int count,
                             MapLayout layout) {
  for (const int64_t item : grid_stride(int64_t(count) * layout.taps)) {
    Unravel index{item};
    const int tap = index.next(layout.taps), place = index.next(kMapTileRows);
    const int64_t map_tile = index.rest, output = rows[layout.outputs(map_tile) + place];
    const bool written =
        masks[layout.mask(map_tile, tap / kWordTaps, place)] >> tap % kWordTaps & 1;
    neighbors[output * layout.taps + tap] =
        written ? rows[layout.rows(map_tile, tap) + place] : kNowhere;
  }
}
