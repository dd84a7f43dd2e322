// The tiled map from the coarse grid to the fine one: each fine cell reads the windows that hold
// it. `slots` is the coarse cells' hash table. If `stand_ins` is not null, a window's row is
// replaced by its entry there.
//
// The rows are sorted by phase, so the lanes of a warp look up the same few taps, and no table of
// all the taps is made.
#include "common/reduce.cuh"
#include "sparse/maps/tiling.cuh"
#include "sparse/maps/windows.cuh"

template <class Visit>
__device__ inline void for_windows(const Axis& axis, int place, Visit visit) {
  int64_t window;
  for (int tap = 0; tap < axis.taps; ++tap)
    if (axis.find_window(place, tap, window) && fits(window)) visit(tap, int(window));
}

__global__ void __launch_bounds__(kMapTileRows, 4)
    tile_windows(const int* fine, const int* coarse, int* slots, const int* stand_ins,
                 const int* order, int* rows, int* masks, int* keys, int count, int slot_bits,
                 int row_bits, Windows windows, MapLayout layout, OrderKey key) {
  const Table<> table{{coarse}, slots, {slot_bits, row_bits}};
  const auto read_word = [&](int word, int output, Transposed& shared) {
    const auto entry = [&](int bit) -> int& {
      return shared.of_tap[bit][threadIdx.x / 4].values[threadIdx.x % 4];
    };
#pragma unroll
    for (int bit = 0; bit < kWordTaps; ++bit) entry(bit) = kNowhere;
    uint32_t mask = 0;
    if (output != kNowhere) {
      const Cell<int> cell = ((const Cell<int>*)fine)[output];
      for_windows(windows.x, cell.x, [&](int d, int x) {
        for_windows(windows.y, cell.y, [&](int h, int y) {
          const int first = (d * windows.y.taps + h) * windows.z.taps - word * kWordTaps;
          if (first >= kWordTaps || first + windows.z.taps <= 0) return;
          for_windows(windows.z, cell.z, [&](int w, int z) {
            if (uint32_t(first + w) >= kWordTaps) return;
            const int found = table.find<false>(Cell<int>{cell.batch, x, y, z});
            if (found == kNowhere) return;
            entry(first + w) = stand_ins ? stand_ins[found] : found;
            mask |= 1u << (first + w);
          });
        });
      });
    }
    mask = or_warp(mask);
    if (lane_index() == 0) shared.warp_masks[threadIdx.x / kWarpSize] = mask;
  };
  write_map_tile(order, rows, masks, keys, count, layout, key, read_word);
}
