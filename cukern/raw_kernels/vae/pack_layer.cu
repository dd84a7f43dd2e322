// Packs a convolution's OIHW weight for decoder_conv.cu, as functional/panels.cuh lays it out, and
// its bias as float32. For a side of 2 it sums the 3 x 3 taps into a matrix for each phase, before
// they are rounded. A thread packs one unit of one filter, and its neighbors the other taps.
#include "common/output_tile.cuh"

struct Layer {
  int filters;
  int channels;
  int side;
  int width;  // Filters in a panel.
  int panels;
  int units;
};

// The taps along an axis of the source that make one of the packed weight.
struct Span {
  int first, end;

  __device__ Span(int side, int phase, int tap)
      : first(side != 2 ? tap : tap * (1 + phase)),
        end(side != 2 ? tap + 1
            : tap     ? 3
                      : 1 + phase) {}
};

template <class Source, class Real>
__global__ void pack_layer(const Source* weight, const Source* bias, uint16_t* packed,
                           float* packed_bias, Layer layer) {
  const int taps = layer.side * layer.side, source_side = layer.side == 2 ? 3 : layer.side;
  const int phases = layer.side == 2 ? 4 : 1, padded = layer.panels * layer.width;
  for (const int64_t filter : grid_stride(padded))
    packed_bias[filter] = filter < layer.filters ? promote(bias[filter]) : 0;

  for (const int64_t item : grid_stride(int64_t(phases) * padded * layer.units * taps)) {
    Digits digits{item};
    const int tap = digits.next(taps), place = digits.next(layer.width);
    const int64_t unit_number = digits.rest;
    const int deep = digits.next(layer.units) * kUnitDepth<Real>;
    const int run = min(layer.width / 4, kFullVector<Real>);
    const int64_t filter = digits.next(layer.panels) * layer.width + source_row(place, run);
    const Span down(layer.side, digits.rest / 2, tap / layer.side);
    const Span across(layer.side, digits.rest % 2, tap % layer.side);

    float sums[kUnitDepth<Real>] = {};
    const int count = filter < layer.filters ? layer.channels - deep : 0;
    for (int row = down.first; row < down.end; ++row)
      for (int column = across.first; column < across.end; ++column) {
        const int64_t first =
            ((filter * layer.channels + deep) * source_side + row) * source_side + column;
#pragma unroll
        for (int k = 0; k < kUnitDepth<Real>; ++k)
          if (k < count) sums[k] += promote(weight[first + k * source_side * source_side]);
      }
    constexpr int kHalf = kFullVector<Real>;
    const Unit<Real> unit{{round_run<Real, kHalf>([&](int k) { return sums[k]; }),
                           round_run<Real, kHalf>([&](int k) { return sums[kHalf + k]; })}};
    auto* to = (Vec8<Part<Real>>*)packed + (2 * unit_number * taps + tap) * layer.width + place;
    unit.store(to, to + taps * layer.width);
  }
}
