// Copies a weight to [tap][channel][group][filter] for direct_conv.cu, with zeros after each
// group's filters to fill its last panel.
#include "common/numbers.cuh"
#include "sparse/conv/weight.cuh"

template <class Real>
__global__ void pack_direct(const Real* weight, Real* packed, WeightLayout layout) {
  const int filters = layout.panels() * layout.panel_filters;
  for (const int64_t item :
       grid_stride(int64_t(layout.groups) * filters * layout.taps * layout.channels)) {
    Unravel index{item};
    const int filter = index.next(filters), group = index.next(layout.groups);
    const int channel = index.next(layout.channels);
    packed[item] = layout.read(weight, group, filter, index.rest, channel);
  }
}
