// Products of a warp's 8 x 16 tiles of float32, and of their transposes, all in registers.
//
// Lane 4 g + t has the columns 4 t to 4 t + 3 of row g, in operands and results alike. A tile's
// high parts and low parts (see split.cuh) together fill the 16 x 16 operand A of one mma.sync.
// Tensor cores truncate, which would bias a long sum of positive terms, so they add up only a few
// products, and those are added to their total with rounding. Turing lacks the instruction.
#pragma once
#include "common/split.cuh"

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

  __device__ static SplitTile of(const WarpTile& tile) {
    const float* values = tile.values;
    return {{split_pair(values[0], values[1]), split_pair(values[2], values[3])}};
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
#if CUKERN_LEVEL
  mma(BFloat16{}, product, a, b.values + 2);
  mma(BFloat16{}, product, a, b.values);
#else
  host::multiply_parts(product, a, b.values);
#endif
}

// Adds the products of a few tiles with their operands, whose halves `operand(tile, n)` gives.
template <int kTiles, class Operand>
__device__ inline void add_products(WarpTile& total, const SplitTile* tiles, Operand operand) {
  float products[2][4] = {};
#pragma unroll
  for (int item = 0; item < 2 * kTiles; ++item) {
    const SplitPair* pairs = tiles[item / 2].pairs;
    multiply_add(products[item % 2], {pairs[0].high, pairs[0].low, pairs[1].high, pairs[1].low},
                 operand(item / 2, item % 2));
  }
#pragma unroll
  for (int i = 0; i < 4; ++i)
    total.values[i] += products[i / 2][i % 2] + products[i / 2][2 + i % 2];
}

// Adds the transpose of one tile times another. `totals` has the rows of the halves of `left`.
__device__ inline void add_product(WarpTile (&totals)[2], const TransposedTile& left,
                                   const TransposedTile& right) {
  const SplitPair* halves = left.halves;
#pragma unroll
  for (int n = 0; n < 2; ++n) {
    float product[4] = {};
    multiply_add(product, {halves[0].high, halves[1].high, halves[0].low, halves[1].low},
                 half_operand(n, right, right));
#pragma unroll
    for (int item = 0; item < 4; ++item) totals[item / 2].values[2 * n + item % 2] += product[item];
  }
}
