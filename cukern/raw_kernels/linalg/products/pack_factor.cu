// Splits a float32 stack into bfloat16 parts for tiled_product.cu. Its Vec8s are laid out as
// [panel][K step][high or low][2][column].
//
// In a fragment of A, lane q of a quad holds k = 2q, 2q + 1, 2q + 8 and 2q + 9. The factor's rows
// are permuted so that those are its rows 4q to 4q + 3. The lane can then load its part of the
// matrix as one vector.
#include "common/k_chunk.cuh"
#include "linalg/products/used_columns.cuh"

constexpr int kTileK = 64;

// The row that stands in this place of a K step.
__device__ inline int permuted(int place) { return place % 8 / 2 * 4 + place / 8 * 2 + place % 2; }

__global__ void pack_factor(const float* factor, uint16_t* packed, int rows, int width, int steps,
                            int panel_width, UsedColumns used) {
  const int panels = ceil_div(used.columns, panel_width);
  for (const int64_t item : grid_stride(int64_t(panels) * steps * 2 * panel_width)) {
    Unravel index{item};
    const int place = index.next(panel_width), half = index.next(2), step = index.next(steps);
    const int column = index.rest * panel_width + place, source = used.unpacked(column);
    KChunk<float> k_chunk;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int64_t row = step * kAtomK + permuted(8 * half + i);
      k_chunk.halves[i / 4].values[i % 4] =
          row < rows && used.exists(column) ? factor[row * width + source] : 0;
    }
    auto* high = (Vec8<BFloat16>*)packed + 2 * item - (half * panel_width + place);
    k_chunk.store(high, high + 2 * panel_width);
  }
}

// The same stack for a product in which its columns are K, and its permuted rows are N. The layout
// is [panel][tile of rows][K step][high or low][2][row].
__global__ void pack_transposed(const float* factor, uint16_t* packed, int rows, int width,
                                int steps, int panel_width, UsedColumns used) {
  const int panels = ceil_div(used.columns, panel_width);
  for (const int64_t item : grid_stride(int64_t(panels) * steps * 2 * panel_width)) {
    Unravel index{item};
    const int place = index.next(kTileK), eight = index.next(panel_width / 8);
    const int64_t row = index.next(steps * kAtomK / kTileK) * int64_t(kTileK) +
                        place / kAtomK * kAtomK + permuted(place % kAtomK);
    KChunk<float> k_chunk;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int column = index.rest * panel_width + 8 * eight + 4 * i;
      k_chunk.halves[i] = load_vector<4, true>(factor + row * width + used.unpacked(column), 1,
                                               row < rows && used.exists(column));
    }
    auto* high = (Vec8<BFloat16>*)packed + 2 * item - (eight % 2 * kTileK + place);
    k_chunk.store(high, high + 2 * kTileK);
  }
}
