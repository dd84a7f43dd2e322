// The gradient of a convolution's weight by plain multiply-adds, for float64 and for small groups.
// A thread owns one value of one part. Neighboring threads take neighboring channels, or groups.
#include "sparse/conv/gradient.cuh"

template <class Real, class Wide>
__global__ void direct_gradient(const Real* x, const Real* dy, const int* rows, const int* masks,
                                const int* turns, Wide* parts, Gradient shape) {
  constexpr int kSlabRows = kBandRows / kBandSlabs;
  const BandLayout layout{shape.taps};
  const int64_t x_pitch = shape.groups * shape.channels, dy_pitch = shape.groups * shape.filters;
  for (const int64_t item : grid_stride(shape.first_value(shape.parts, 0, 0))) {
    Digits digits{item};
    const int channel = digits.next(shape.channels), filter = digits.next(shape.filters);
    const int group = digits.next(shape.groups), tap = digits.next(shape.taps), part = digits.rest;
    const Real *own_x = x + group * shape.channels + channel,
               *own_dy = dy + group * shape.filters + filter;
    double total = 0;
    for (int turn = shape.first_turn(part), end = shape.first_turn(part + 1); turn < end; ++turn)
      for (int band = turns[turn], first = 0; first < kBandRows; first += kSlabRows) {
        if (!(masks[layout.mask(band, tap / kWordTaps, first)] >> tap % kWordTaps & 1)) continue;
        Wide sum = 0;
#pragma unroll 8
        for (int place = first; place < first + kSlabRows; ++place) {
          const int input = rows[layout.rows(band, tap) + place],
                    output = rows[layout.outputs(band) + place];
          if (input != kNowhere)
            sum += promote(own_x[input * x_pitch]) * promote(own_dy[output * dy_pitch]);
        }
        total += sum;
      }
    narrow(total,
           parts[shape.first_value(part, group, filter) + int64_t(tap) * shape.pitch + channel]);
  }
}
