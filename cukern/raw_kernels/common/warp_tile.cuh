// Products of a warp's 8 x 16 tiles of float32, and of their transposes, all in registers.
//
// Lane 4 g + t has the columns 4 t to 4 t + 3 of row g, in operands and results alike. A tile's
// high parts and low parts (see split.cuh) together fill the 16 x 16 operand A of one mma.sync.
// Tensor cores truncate, which would bias a long sum of positive terms, so they add up only a few
// products, and those are added to their total with rounding.
#pragma once
#include "common/split.cuh"
#include "common/vectors.cuh"

using WarpTile = Vector<float, 4>;

// Transposes an 8 x 8 matrix of 16-bit values, of which each lane has a pair.
__device__ inline uint32_t transpose_pairs(uint32_t pair) {
#if CUKERN_LEVEL
  asm("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
#else
  const auto* pairs = host::exchange(kWholeWarp, pair);
  const int g = lane_index() / 4, first = lane_index() % 4 * 8 + g / 2;
  return uint16_t(pairs[first] >> g % 2 * 16) | uint32_t(pairs[first + 4] >> g % 2 * 16) << 16;
#endif
}

struct SplitTile {
  SplitPair pairs[2];

  // Multiplies the columns by these factors first.
  __device__ static SplitTile of(const WarpTile& tile, const WarpTile& factors) {
    const auto scaled = [&](int k) { return tile.values[k] * factors.values[k]; };
    return {{split_pair(scaled(0), scaled(1)), split_pair(scaled(2), scaled(3))}};
  }
};

// Row g of half i is the tile's column `column(i, g)`.
struct TransposedTile {
  SplitPair halves[2];

  __device__ static TransposedTile of(const SplitTile& tile) {
    const auto half = [&](int i) {
      return SplitPair{transpose_pairs(tile.pairs[i].high), transpose_pairs(tile.pairs[i].low)};
    };
    return {{half(0), half(1)}};
  }

  __device__ static int column(int i, int g) { return g / 2 * 4 + 2 * i + g % 2; }
};

// A scale for each column of some tiles.
class ColumnScales {
 public:
  __device__ ColumnScales(const WarpTile* tiles, int count) {
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      float largest = 0;
#pragma unroll
      for (int i = 0; i < count; ++i) largest = fmaxf(largest, fabsf(tiles[i].values[k]));
#pragma unroll
      for (int step = 4; step < kWarpSize; step *= 2)
        largest = fmaxf(largest, __shfl_xor_sync(kWholeWarp, largest, step));
      scales_[k] = Scale::of(largest);
    }
  }

  __device__ TransposedTile transposed(const WarpTile& tile) const {
    return TransposedTile::of(
        SplitTile::of(tile, round_vector<float, 4>([&](int k) { return scales_[k].factor(); })));
  }

  __device__ WarpTile undo_right(float times = 1) const {
    return round_vector<float, 4>([&](int k) { return scales_[k].undo_right() * times; });
  }

  // For this lane's row in half i of a transposed tile.
  __device__ float undo_left(int i) const {
    const int g = lane_index() / 4;
    const Scale own = g % 2 ? scales_[2 * i + 1] : scales_[2 * i];
    return __shfl_sync(kWholeWarp, own.undo_left(), g % 2 * 4 + g / 2);
  }

 private:
  Scale scales_[4];
};

// Eight columns of a 16 x 16 operand B, as two high words and then two low ones.
using HalfOperand = Vector<uint32_t, 4>;

// Half n of the operand whose row `TransposedTile::column(i, g)` is row g of tile i.
__device__ inline HalfOperand half_operand(int n, const TransposedTile& first,
                                           const TransposedTile& second) {
  return {first.halves[n].high, second.halves[n].high, first.halves[n].low, second.halves[n].low};
}

// Adds to eight columns of a product, as the accumulators of mma.sync hold them.
__device__ inline void multiply_add(float (&product)[4], const uint32_t (&a)[4],
                                    const HalfOperand& b) {
  mma(Half{}, product, a, b.values + 2);
  mma(Half{}, product, a, b.values);
}

// Adds the products of a few tiles with their operands, whose halves `operand(tile, n)` gives.
// Each column is first multiplied by `undo`.
template <int kTiles, class Operand>
__device__ inline void add_products(WarpTile& total, const SplitTile* tiles, Operand operand,
                                    const WarpTile& undo) {
  float products[2][4] = {};
#pragma unroll
  for (int item = 0; item < 2 * kTiles; ++item) {
    const SplitPair* pairs = tiles[item / 2].pairs;
    multiply_add(products[item % 2], {pairs[0].high, pairs[0].low, pairs[1].high, pairs[1].low},
                 operand(item / 2, item % 2));
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
    total.values[i] += (products[i / 2][i % 2] + products[i / 2][2 + i % 2]) * undo.values[i];
}

// Adds the transpose of one tile times another. `totals` has the rows of the halves of `left`.
// Each row is first multiplied by `undo_left`, and each column by `undo_right`.
__device__ inline void add_product(WarpTile (&totals)[2], const TransposedTile& left,
                                   const TransposedTile& right, const float (&undo_left)[2],
                                   const WarpTile& undo_right) {
  const SplitPair* halves = left.halves;
#pragma unroll
  for (int n = 0; n < 2; ++n) {
    float product[4] = {};
    multiply_add(product, {halves[0].high, halves[1].high, halves[0].low, halves[1].low},
                 half_operand(n, right, right));
#pragma unroll
    for (int item = 0; item < 4; ++item) {
      const int i = item / 2, k = 2 * n + item % 2;
      totals[i].values[k] += product[item] * undo_left[i] * undo_right.values[k];
    }
  }
}
