// The gradient of a convolution's weight by plain multiply-adds, for float64 and for small groups.
// A thread computes one element for one slice of the outputs. Neighboring threads take neighboring
// channels, or groups.
#include "sparse/conv/gradient.cuh"

template <class Real, class Partial>
__global__ void direct_gradient(const Real* x, const Real* dy, const int* rows, const int* masks,
                                const int* tile_order, Partial* partials, int map_tiles,
                                Gradient shape) {
  constexpr int kAtomM = kMapTileRows / kMapTileAtoms;
  const MapLayout layout{shape.taps};
  const int64_t x_pitch = shape.groups * shape.channels, dy_pitch = shape.groups * shape.filters;
  for (const int64_t item : grid_stride(shape.first_value(shape.split_k, 0, 0))) {
    Unravel index{item};
    const int channel = index.next(shape.channels), filter = index.next(shape.filters);
    const int group = index.next(shape.groups), tap = index.next(shape.taps), slice = index.rest;
    const Real *own_x = x + group * shape.channels + channel,
               *own_dy = dy + group * shape.filters + filter;
    double total = 0;
    for (int position = shape.first_position(slice, map_tiles),
             end = shape.first_position(slice + 1, map_tiles);
         position < end; ++position)
      for (int map_tile = tile_order[position], first = 0; first < kMapTileRows; first += kAtomM) {
        if (!(masks[layout.mask(map_tile, tap / kWordTaps, first)] >> tap % kWordTaps & 1))
          continue;
        Partial sum = 0;
#pragma unroll 8
        for (int place = first; place < first + kAtomM; ++place) {
          const int input = rows[layout.rows(map_tile, tap) + place],
                    output = rows[layout.outputs(map_tile) + place];
          if (input != kNowhere)
            sum += promote(own_x[input * x_pitch]) * promote(own_dy[output * dy_pitch]);
        }
        total += sum;
      }
    narrow(
        total,
        partials[shape.first_value(slice, group, filter) + int64_t(tap) * shape.pitch + channel]);
  }
}
