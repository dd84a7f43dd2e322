// Packs a 16-bit weight for the TapRows window of conv.cu. It is laid out as panels.cuh says, with
// a pass in the place of a tap. The Packing's depth counts the weight's channels.
#include "functional/panels.cuh"

template <class Real>
__global__ void pack_tap_rows(const Real* weight, uint16_t* packed, Packing packing, int tap_rows,
                              int tap_columns) {
  const int vec8s = 2 * packing.units;
  for (const int64_t item :
       grid_stride(packing.matrices * packing.panels * vec8s * packing.taps * packing.width)) {
    Digits digits{item};
    const int place = digits.next(packing.width), column = 8 * digits.next(packing.taps);
    const int vec8 = digits.next(vec8s), channel = vec8 / tap_rows;
    const int row = digits.next(packing.panels) * packing.width + source_row(place, packing.run);
    const int64_t first = (digits.rest * packing.rows + row) * packing.row_step +
                          (vec8 % tap_rows * tap_columns + column) * packing.tap_step +
                          channel * packing.depth_step;
    const int count = row < packing.rows && channel < packing.depth ? tap_columns - column : 0;
    ((Vec8<Real>*)packed)[item] = read_run<8, false>(weight + first, packing.tap_step, count);
  }
}
