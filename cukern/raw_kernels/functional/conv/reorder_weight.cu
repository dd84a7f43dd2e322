// Copies a convolution's weight to [tap][channel][group][filter] for conv_direct.cu, with zeros
// after each group's filters to fill its last panel.
#include "functional/panels.cuh"

template <class Real>
__global__ void reorder_weight(const Real* weight, Real* reordered, Packing packing) {
  const int padded_rows = packing.panels * packing.width;
  for (const int64_t item :
       grid_stride(packing.matrices * padded_rows * packing.taps * packing.depth)) {
    Digits digits{item};
    const int row = digits.next(padded_rows), group = digits.next(packing.matrices);
    const int channel = digits.next(packing.depth);
    const int64_t at = (int64_t(group) * packing.rows + row) * packing.row_step +
                       digits.rest * packing.tap_step + channel * packing.depth_step;
    reordered[item] = row < packing.rows ? weight[at] : Real{};
  }
}
