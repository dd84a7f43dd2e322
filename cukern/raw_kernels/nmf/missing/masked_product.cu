// Both sums of a sweep with missing values, from one read of a float32 matrix or its transpose. The
// matrix, with zeros in place of NaN, multiplies the factor. The mask of its observed values
// multiplies the factor's pairs.
//
// A panel has kTiles tiles of pairs. The first few panels also take kFactorTileN components each.
#include "linalg/products/float32_tiles.cuh"

constexpr int kFactorTileN = 16, kPairTileN = 48;

// Ones and zeros need no scale and no low parts.
class MaskKTile {
 public:
  // Also puts zeros in place of NaN.
  __device__ explicit MaskKTile(KTileRows& rows) {
    const auto take = [](float& value) {
      const bool is_observed = value == value;
      value = is_observed ? value : 0;
      return float(is_observed);
    };
#pragma unroll
    for (int item = 0; item < 4 * kSteps; ++item) {
      float* two = rows.values[item % 2] + item / 2 * 2;
      steps_[item / 4].pairs[item % 4] = round_pair(Half{}, take(two[0]), take(two[1]));
    }
  }

  // Adds the product with the rows of `tile` that start at Vec8 number `first`.
  __device__ void add_to(Tile<Half, 1, kPairTileN>& totals, FactorTile tile, int first,
                         RowScales<kPairTileN> scales) const {
    Tile<Half, 1, kPairTileN> acc;
    acc.begin();
#pragma unroll
    for (int item = 0; item < 2 * kSteps; ++item) {
      const int step = item % kSteps, is_low = item < kSteps;
      const Operand chunk = tile.chunk(first, 2 * step);
      acc.multiply(steps_[step], Operand{chunk.first + is_low * chunk.gap, 2 * chunk.gap}, item);
    }
    acc.commit();
    acc.wait();
    const float unscaled = Scale{0x1p14f}.undo_left();
#pragma unroll
    for (int j = 0; j < acc.kColumns; ++j) {
      const float undo = unscaled * scales.four(j / 4 * 4).values[j % 4];
#pragma unroll
      for (int i = 0; i < 2; ++i) totals(i, j) = fmaf(acc(i, j), undo, totals(i, j));
    }
  }

 private:
  Fragment steps_[kSteps];
};

// `shape` is that of the product with the pairs. The factor has `width` columns.
template <int kTiles>
__global__ void __launch_bounds__(kThreads, 1)
    masked_product(const float* matrix, const uint16_t* factor, const uint16_t* pairs,
                   float* products, float* grams, DenseProduct shape, int width) {
  constexpr FactorTile kPairs{kTiles * kPairTileN, 2 * kSteps}, kFactor{kFactorTileN, 2 * kSteps};
  const auto block = BlockTile<float>::find(matrix, nullptr, shape, kTileM);
  const int first_pair = block.panel * kPairs.rows, first_component = block.panel * kFactorTileN;
  const bool has_components = first_component < width;
  KTile<float> values;
  values.read(block, block.begin);
  FactorPipeline<kPairs.size(), kFactor.size()> pipeline(pairs, has_components ? factor : nullptr,
                                                         block, shape);

  Tile<Half, 1, kFactorTileN> product;
  Tile<Half, 1, kPairTileN> totals[kTiles];
  product.clear();
#pragma unroll
  for (auto& total : totals) total.clear();
  for (int k_tile = 0; k_tile < pipeline.k_tiles(); ++k_tile) {
    const int begin = block.begin + k_tile * kTileK, stage = pipeline.offset();
    pipeline.fill(k_tile + 1);
    values.prefetch_later(block, begin + 2 * kTileK);
    KTileRows rows = rows_of(values, block);
    values.read(block, begin + kTileK);
    const MaskKTile mask(rows);
    const SplitRows parts(rows);
    pipeline.wait();
    if (const int first = stage + kPairs.size(); has_components)
      parts.add_to(
          product, 0, [&](int chunk) { return kFactor.chunk(first, chunk); },
          RowScales<kFactorTileN>{first + kFactor.scales()});
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const int pair = tile * kPairTileN;
      if (tile > 0 && first_pair + pair >= shape.width) break;
      mask.add_to(totals[tile], kPairs, stage + pair, {stage + kPairs.scales() + pair / 4});
    }
    pipeline.release_for_bulk_copy(pipeline.stage);
    pipeline.advance();
  }

  store_totals(product, products + block.target / shape.width * width, width, block.rows,
               first_component, {width, width, width});
#pragma unroll
  for (int tile = 0; tile < kTiles; ++tile)
    store_totals(totals[tile], grams + block.target, shape.width, block.rows,
                 first_pair + tile * kPairTileN, {shape.width, shape.width, shape.width});
}
