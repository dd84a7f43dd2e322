// Packs a weight for gather_conv.cu, as lines.cuh describes. A thread packs one step of one filter.
#include "sparse/conv/lines.cuh"
#include "sparse/conv/weight.cuh"

template <class Real>
__global__ void pack_steps(const Real* weight, uint16_t* packed, WeightLayout layout) {
  const int steps = ceil_div(layout.channels, kStepDepth), width = layout.panel_filters;
  const int64_t count = int64_t(layout.groups) * layout.panels() * layout.taps * steps * width;
  for (const int64_t item : grid_stride(count)) {
    Digits digits{item};
    const int place = digits.next(width), step = digits.next(steps);
    const int tap = digits.next(layout.taps), panel = digits.next(layout.panels());
    const int filter = panel * width + source_row(place, kFullVector<Real>);
    Unit<Real> units[kStepDepth / kUnitDepth<Real>];
#pragma unroll
    for (int column = 0; column < kStepDepth; ++column) {
      const int vector = column / kFullVector<Real>;
      units[vector / 2].halves[vector % 2].values[column % kFullVector<Real>] = layout.read(
          weight, digits.rest, filter, tap, step * kStepDepth + channel_of<Real>(column));
    }
    auto* to = (Vec8<Part<Real>>*)packed + (item - place) * kStepVec8s<Real> + place;
    constexpr int kUnits = kStepVec8s<Real> / 2;
#pragma unroll
    for (int i = 0; i < kUnits; ++i) units[i].store(to + i * width, to + (i + kUnits) * width);
  }
}
