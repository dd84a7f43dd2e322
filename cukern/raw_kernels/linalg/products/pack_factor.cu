// Scales and splits a float32 stack for tiled_product.cu, into a FactorTile for each panel of its
// columns and each 64 of its rows.
//
// In a fragment of A, lane q of a quad holds k = 2q, 2q + 1, 2q + 8 and 2q + 9. The factor's rows
// are permuted so that those are its rows 4q to 4q + 3. The lane can then load its part of the
// matrix as one vector.
#include "common/k_chunk.cuh"
#include "linalg/products/factor_tile.cuh"
#include "linalg/products/used_columns.cuh"

constexpr int kTileK = 64;

// The row that stands in this place of a K step.
__device__ inline int permuted(int place) { return place % 8 / 2 * 4 + place / 8 * 2 + place % 2; }

// A warp takes eight rows of a tile, and every fourth K chunk of a row goes to the same lane.
// read(panel, first row of the factor, row of the tile, K chunk) gives a KChunk.
template <int kMostChunks, class Read>
__device__ inline void pack_tiles(int panels, int k_tiles, FactorTile tile, Read read,
                                  uint16_t* packed) {
  for (const int64_t item : grid_stride<kWarpSize>(int64_t(panels) * k_tiles * (tile.rows / 8))) {
    Unravel index{item};
    const int row = index.next(tile.rows / 8) * 8 + lane_index() % 8;
    auto* to = (Vec8<Half>*)packed + index.rest * tile.size();
    const int64_t first = index.next(k_tiles) * int64_t(kTileK);
    KChunk<float> own[kMostChunks / 4];
    float largest = 0;
#pragma unroll
    for (int i = 0; i < kMostChunks / 4; ++i) {
      const int k_chunk = 4 * i + lane_index() / 8;
      own[i] = k_chunk < tile.k_chunks ? read(index.rest, first, row, k_chunk) : KChunk<float>{};
#pragma unroll
      for (int k = 0; k < 8; ++k) largest = fmaxf(largest, fabsf(own[i][k]));
    }
    for (int step = 8; step < kWarpSize; step *= 2)
      largest = fmaxf(largest, __shfl_xor_sync(kWholeWarp, largest, step));
    const Scale scale = Scale::of(largest);
    if (lane_index() < 8) ((float*)(to + tile.scales()))[place_of_scale(row)] = scale.undo_right();
#pragma unroll
    for (int i = 0; i < kMostChunks / 4; ++i) {
      const int k_chunk = 4 * i + lane_index() / 8;
      auto* high = to + tile.chunk(row, k_chunk).first;
      if (k_chunk < tile.k_chunks)
        store_split([&](int k) { return own[i][k] * scale.factor(); }, high, high + tile.rows);
    }
  }
}

// The factor's rows are K.
__global__ void pack_factor(const float* factor, uint16_t* packed, int rows, int width,
                            int panel_width, UsedColumns used) {
  const auto read = [&](int panel, int64_t first, int place, int k_chunk) {
    const int column = panel * panel_width + place, source = used.unpacked(column);
    KChunk<float> values;
#pragma unroll
    for (int k = 0; k < 8; ++k) {
      const int64_t row = first + k_chunk / 2 * kAtomK + permuted(k_chunk % 2 * 8 + k);
      values[k] = row < rows && used.exists(column) ? factor[row * width + source] : 0;
    }
    return values;
  };
  pack_tiles<kTileK / 8>(ceil_div(used.columns, panel_width), ceil_div(rows, kTileK),
                         {panel_width, kTileK / 8}, read, packed);
}

// The same stack for a product in which its columns are K, and its permuted rows are N. A panel has
// at most 128 columns.
__global__ void pack_transposed(const float* factor, uint16_t* packed, int rows, int width,
                                int panel_width, UsedColumns used) {
  const auto read = [&](int panel, int64_t first, int place, int k_chunk) {
    const int64_t row = first + place / kAtomK * kAtomK + permuted(place % kAtomK);
    KChunk<float> values;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int column = panel * panel_width + 8 * k_chunk + 4 * i;
      values.halves[i] = load_vector<4, true>(factor + row * width + used.unpacked(column), 1,
                                              row < rows && used.exists(column));
    }
    return values;
  };
  pack_tiles<128 / 8>(ceil_div(used.columns, panel_width), ceil_div(rows, kTileK),
                      {kTileK, panel_width / 8}, read, packed);
}
