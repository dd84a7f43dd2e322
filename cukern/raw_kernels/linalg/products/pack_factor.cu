// Splits a float32 stack for tiled_product.cu, as [panel][step][high, low][2][column] Vec8s.
//
// A fragment holds a step's depths 2q, 2q + 1, 2q + 8 and 2q + 9 in lane q of a quad. They stand
// for the factor's rows 4q to 4q + 3, so that the lane can load its part of the matrix as one
// vector.
#include "common/k_chunk.cuh"
#include "linalg/products/used_columns.cuh"

__global__ void pack_factor(const float* factor, uint16_t* packed, int rows, int width, int steps,
                            int panel_width, Packing packing) {
  const int panels = ceil_div(packing.columns, panel_width);
  for (const int64_t item : grid_stride(int64_t(panels) * steps * 2 * panel_width)) {
    Digits digits{item};
    const int place = digits.next(panel_width), half = digits.next(2), step = digits.next(steps);
    const int column = digits.rest * panel_width + place, source = packing.unpacked(column);
    Unit<float> unit;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int64_t row = step * kStepDepth + i / 2 * 4 + 2 * half + i % 2;
      unit.halves[i / 4].values[i % 4] =
          row < rows && column < packing.columns ? factor[row * width + source] : 0;
    }
    auto* high = (Vec8<BFloat16>*)packed + 2 * item - (half * panel_width + place);
    unit.store(high, high + 2 * panel_width);
  }
}
