// Copies a weight to [tap][channel][group][filter] for direct_conv.cu, with zeros after each
// group's filters to fill its last panel. prepare.cuh describes the other arguments.
#include "sparse/conv/prepare.cuh"
#include "sparse/conv/weight.cuh"

template <class Real, class Stat, class Wide>
__global__ void pack_direct(const Real* weight, const Stat* mean, const Stat* variance,
                            const Stat* gain, const Stat* shift, int* taken, Wide* affine,
                            Real* packed, WeightLayout layout, double epsilon) {
  clear_counter(taken);
  fold_norm(mean, variance, gain, shift, affine, layout.groups * layout.filters, epsilon);
  const int filters = layout.panels() * layout.panel_filters;
  for (const int64_t item :
       grid_stride(int64_t(layout.groups) * filters * layout.taps * layout.channels)) {
    Unravel index{item};
    const int filter = index.next(filters), group = index.next(layout.groups);
    const int channel = index.next(layout.channels);
    packed[item] = layout.read(weight, group, filter, index.rest, channel);
  }
}
