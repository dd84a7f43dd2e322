// Packs a weight for gather_conv.cu, with a panel for each group, tile of filters and tap.
// prepare.cuh describes the other arguments.
#include "common/output_tile.cuh"
#include "common/pack_panels.cuh"
#include "sparse/conv/prepare.cuh"
#include "sparse/conv/weight.cuh"

template <class Real, class Stat, class Wide>
__global__ void pack_steps(const Real* weight, const Stat* mean, const Stat* variance,
                           const Stat* gain, const Stat* shift, int* taken, Wide* affine,
                           uint16_t* packed, WeightLayout layout, double epsilon) {
  clear_counter(taken);
  fold_norm(mean, variance, gain, shift, affine, layout.groups * layout.filters, epsilon);
  const int width = layout.panel_filters;
  const auto read = [&](int64_t panel, int place, int, int k_chunk) {
    Unravel index{panel};
    const int tap = index.next(layout.taps);
    const int filter = index.next(layout.panels()) * width + source_row(place, kFullVector<Real>);
    KChunk<Real> values;
#pragma unroll
    for (int k = 0; k < kChunkK<Real>; ++k)
      values[k] = layout.read(weight, index.rest, filter, tap, k_chunk * kChunkK<Real> + k);
    return values;
  };
  pack_panels<Real>(int64_t(layout.groups) * layout.panels() * layout.taps,
                    {width, 1, ceil_div(layout.channels, kChunkK<Real>)}, read, packed);
}
