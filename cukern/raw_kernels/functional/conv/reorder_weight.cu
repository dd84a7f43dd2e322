// Copies a convolution's weight to [tap][channel][matrix][filter] for conv_direct.cu, with zeros
// after each matrix's filters to fill its last panel.
#include "functional/packing.cuh"

template <class Real>
__global__ void reorder_weight(const Real* weight, Real* reordered, Packing packing) {
  const int padded_rows = packing.panels * packing.width;
  for (const int64_t item :
       grid_stride(packing.matrices * padded_rows * packing.taps * packing.k_size)) {
    Unravel index{item};
    const int row = index.next(padded_rows), matrix = index.next(packing.matrices);
    const int channel = index.next(packing.k_size);
    const int64_t at = matrix * packing.matrix_stride + row * packing.row_stride +
                       index.rest * packing.tap_stride + channel * packing.k_stride;
    reordered[item] = row < packing.rows ? weight[at] : Real{};
  }
}
