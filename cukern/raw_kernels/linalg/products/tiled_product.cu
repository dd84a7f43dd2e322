// A float32 matrix, or its transpose, times a factor, on the tensor cores.
//
// With kInverse, the matrix is first divided by own * factor^T, as weighting.cuh describes. Like
// attention, that chains two products: the first one's accumulators have the layout of the second
// one's fragments. A panel is then one member of the stack.
#include "linalg/products/float32_tiles.cuh"
#include "linalg/products/weighting.cuh"

// A thread's part of its rows of `own`, which stays in registers.
template <int kPanelWidth>
struct OwnRows {
  static constexpr int kChunks = kPanelWidth / 8;
  SplitRows<kChunks> parts;

  __device__ void read(const float* own, const BlockTile<float>& block, int width,
                       const UsedColumns& used) {
    RowValues<kChunks> rows;
#pragma unroll
    for (int item = 0; item < 2 * kChunks; ++item) {
      const int i = item % 2, chunk = item / 2, row = KTile<float>::row() + i;
      const int column = opaque(block.panel) * kPanelWidth + chunk * 8 + threadIdx.x % 4 * 2;
      const auto pair =
          load_vector<2, true>(own + (block.first_row + row) * width + used.unpacked(column), 1,
                               row < block.rows && used.exists(column));
      rows.values[i][2 * chunk] = pair.values[0], rows.values[i][2 * chunk + 1] = pair.values[1];
    }
    parts = SplitRows<kChunks>(rows);
  }

  // Divides a K tile by its model. The factor's transposed tile is at Vec8 number `first`.
  __device__ void divide(KTileRows& rows, int first, float least_base) const {
    constexpr FactorTile kTile{kTileK, kChunks};
    parts.template multiply<kTileK>([&](int chunk) { return kTile.chunk(first, chunk); },
                                    RowScales<kTileK>{first + kTile.scales()},
                                    [&](int i, int j, float product, float undo) {
                                      float& value = rows.values[i][j];
                                      value = weighted<kInverse>(value, product * undo, -1.f,
                                                                 least_base);
                                    });
  }
};

// A panel is kTiles tiles wide. They are multiplied one after another, because each needs both a
// total and an accumulator in registers.
template <int kTileN, int kTiles, int kWeighting>
__global__ void __launch_bounds__(kThreads,
                                  kTiles* kTileN <= (kWeighting == kUnweighted ? 32 : 16) ? 2 : 1)
    tiled_product(const float* matrix, const float* own, const float* factor,
                  const uint16_t* packed, const uint16_t* transposed, float* partials,
                  DenseProduct shape, UsedColumns used, float least_base) {
  using Accumulators = Tile<Half, 1, kTileN>;
  constexpr bool kDivides = kWeighting == kInverse;
  constexpr int kPanelWidth = kTiles * kTileN;
  // With several tiles, loads arrive in time even if they start during the first one's product.
  constexpr bool kLoadsLate = kAsynchronousProducts && kTiles > 1 && !kDivides;
  constexpr FactorTile kPacked{kPanelWidth, 2 * kSteps};
  constexpr int kPackedVec8s = kPacked.size();
  constexpr int kTransposedVec8s = kDivides ? FactorTile{kTileK, kPanelWidth / 8}.size() : 0;
  const auto block = BlockTile<float>::find(matrix, factor, shape, kTileM);
  KTile<float> values;
  values.read(block, block.begin);
  OwnRows<kPanelWidth> mine;
  if constexpr (kDivides) mine.read(own, block, shape.width, used);
  FactorPipeline<kPackedVec8s, kTransposedVec8s> pipeline(packed, transposed, block, shape);

  Accumulators totals[kTiles];
#pragma unroll
  for (Accumulators& total : totals) total.clear();
  for (int k_tile = 0; k_tile < pipeline.k_tiles(); ++k_tile) {
    const int begin = block.begin + k_tile * kTileK;
    pipeline.fill(k_tile + 1);
    values.prefetch_later(block, begin + 2 * kTileK);
    KTileRows rows = rows_of(values, block);
    if constexpr (kDivides) {
      pipeline.wait();
      mine.divide(rows, pipeline.offset() + kPackedVec8s, least_base);
    }
    if constexpr (!kLoadsLate) values.read(block, begin + kTileK);
    const SplitRows parts(rows);
    if constexpr (!kDivides) pipeline.wait();
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      if (tile > 0 && block.panel * kPanelWidth + tile * kTileN >= used.columns) break;
      const int first = pipeline.offset() + tile * kTileN;
      parts.template add_to<128, kAsynchronousProducts && !kDivides && (kPanelWidth > 32)>(
          totals[tile], 0, [&](int chunk) { return kPacked.chunk(first, chunk); },
          RowScales<kTileN>{pipeline.offset() + kPacked.scales() + tile * kTileN / 4},
          WhileMultiplying([&] {
            if (kLoadsLate && tile == 0) values.read(block, begin + kTileK);
          }));
    }
    pipeline.release_for_bulk_copy(pipeline.stage);
    pipeline.advance();
  }

  // Finding the block again spares the loop a few registers.
  const auto again = BlockTile<float>::find(matrix, factor, shape, kTileM);
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile)
    store_totals(totals[tile], partials + again.target, shape.width, again.rows,
                 again.panel * kPanelWidth + tile * kTileN, used);
}
