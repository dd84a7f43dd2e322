// Packs a weight for gather_conv.cu, in the layout of lines.cuh. A thread packs one K step of one
// filter. prepare.cuh describes the other arguments.
#include "sparse/conv/lines.cuh"
#include "sparse/conv/prepare.cuh"
#include "sparse/conv/weight.cuh"

template <class Real, class Stat, class Wide>
__global__ void pack_steps(const Real* weight, const Stat* mean, const Stat* variance,
                           const Stat* gain, const Stat* shift, int* taken, Wide* affine,
                           uint16_t* packed, WeightLayout layout, double epsilon) {
  clear_counter(taken);
  fold_norm(mean, variance, gain, shift, affine, layout.groups * layout.filters, epsilon);
  const int steps = ceil_div(layout.channels, kAtomK), width = layout.panel_filters;
  const int64_t count = int64_t(layout.groups) * layout.panels() * layout.taps * steps * width;
  for (const int64_t item : grid_stride(count)) {
    Unravel index{item};
    const int place = index.next(width), step = index.next(steps);
    const int tap = index.next(layout.taps), panel = index.next(layout.panels());
    const int filter = panel * width + source_row(place, kFullVector<Real>);
    KChunk<Real> k_chunks[kAtomK / kChunkK<Real>];
#pragma unroll
    for (int column = 0; column < kAtomK; ++column) {
      const int vector = column / kFullVector<Real>;
      k_chunks[vector / 2].halves[vector % 2].values[column % kFullVector<Real>] =
          layout.read(weight, index.rest, filter, tap, step * kAtomK + channel_of<Real>(column));
    }
    auto* to = (Vec8<MmaType<Real>>*)packed + (item - place) * kStepVec8s<Real> + place;
    constexpr int kChunks = kStepVec8s<Real> / 2;
#pragma unroll
    for (int i = 0; i < kChunks; ++i) k_chunks[i].store(to + i * width, to + (i + kChunks) * width);
  }
}
