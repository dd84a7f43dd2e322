// Packs a 16-bit weight for the TapRows window of conv.cu. It has the layout of panels.cuh, with a
// pass in place of a tap. `packing.k_size` is the weight's number of channels.
#include "functional/packing.cuh"

template <class Real>
__global__ void pack_tap_rows(const Real* weight, uint16_t* packed, Packing packing, int tap_rows,
                              int tap_columns) {
  const int vec8s = 2 * packing.k_chunks;
  for (const int64_t item :
       grid_stride(packing.matrices * packing.panels * vec8s * packing.taps * packing.width)) {
    Unravel index{item};
    const int place = index.next(packing.width), column = 8 * index.next(packing.taps);
    const int vec8 = index.next(vec8s), channel = vec8 / tap_rows;
    const int row =
        index.next(packing.panels) * packing.width + source_row(place, packing.vector_length);
    const int64_t first = index.rest * packing.matrix_stride + row * packing.row_stride +
                          (vec8 % tap_rows * tap_columns + column) * packing.tap_stride +
                          channel * packing.k_stride;
    const int count = row < packing.rows && channel < packing.k_size ? tap_columns - column : 0;
    ((Vec8<Real>*)packed)[item] = load_vector<8, false>(weight + first, packing.tap_stride, count);
  }
}
