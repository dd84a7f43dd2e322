// A float32 matrix, or its transpose, times a factor, on the tensor cores.
//
// Each thread loads its own fragments of the matrix, one K tile ahead, and splits them in
// registers. Only the packed factor passes through shared memory. Tensor cores truncate, which
// would bias a long sum of positive terms, so each K tile starts from zero and is added to the
// total with rounding.
//
// With kInverse, the matrix is first divided by own * factor^T, as weighting.cuh describes. Like
// attention, that chains two products: the first one's accumulators have the layout of the second
// one's fragments. A panel is then one member of the stack.
#include "common/k_chunk.cuh"
#include "common/pipeline.cuh"
#include "linalg/products/k_tile.cuh"
#include "linalg/products/used_columns.cuh"
#include "linalg/products/weighting.cuh"

constexpr int kTileK = KTile<float>::kTileK;

__device__ inline Fragments<float, kSteps> split(const KTile<float>& k_tile) {
  Fragments<float, kSteps> fragments;
#pragma unroll
  for (int item = 0; item < 4 * kSteps; ++item) {
    const int step = item / 4, pair = item % 4;
    const float* values = k_tile.at[step][pair % 2] + pair / 2 * 2;
    fragments.set(step, 0, pair, values[0], values[1]);
  }
  return fragments;
}

// Overwrites `acc` with the product of `a` and a tile of the packed factor, at Vec8 number `first`.
template <class Accumulators>
__device__ inline void multiply(Accumulators& acc, const Fragments<float, kSteps>& a, int first,
                                int panel_width, bool is_gram) {
  const auto b = [&](int step, Part part) {
    return Operand{first + (2 * step + part) * 2 * panel_width, panel_width};
  };
  acc.begin();
  a.multiply<kSmallFirst, kSteps>(acc, 0, b, false);
  acc.commit();
  acc.wait();
  if (!is_gram) return;
  // On the diagonal, the products of low parts are squares, and do not cancel.
  acc.begin();
#pragma unroll
  for (int step = 0; step < kSteps; ++step) acc.multiply(a.parts[kLow][step], b(step, kLow), true);
  acc.commit();
  acc.wait();
}

// A thread's part of its rows of `own`, which stays in registers.
template <int kPanelWidth>
struct OwnRows {
  static constexpr int kOwnSteps = kPanelWidth / kAtomK;
  Fragments<float, kOwnSteps> fragments;

  __device__ void read(const float* own, const BlockTile<float>& block, int width,
                       const UsedColumns& used) {
#pragma unroll
    for (int item = 0; item < 4 * kOwnSteps; ++item) {
      const int row = KTile<float>::row() + item % 2;
      const int column = opaque(block.panel) * kPanelWidth + item / 2 * 8 + threadIdx.x % 4 * 2;
      const auto pair =
          load_vector<2, true>(own + (block.first_row + row) * width + used.unpacked(column), 1,
                               row < block.rows && used.exists(column));
      fragments.set(item / 4, 0, item % 4, pair.values[0], pair.values[1]);
    }
  }

  // Divides a K tile by its model. The factor's transposed tile is at Vec8 number `first`.
  __device__ void divide(KTile<float>& values, int first, float least_base) const {
    const auto b = [&](int step, Part part) {
      return Operand{first + (2 * step + part) * 2 * kTileK, kTileK};
    };
    Tile<BFloat16, 1, kTileK> model;
    model.begin();
    fragments.template multiply<kSmallFirst, kOwnSteps>(model, 0, b, false);
    model.commit();
    model.wait();
#pragma unroll
    for (int item = 0; item < kTileK / 2; ++item) {
      const int i = item % 2, j = item / 2;
      float& value = values.at[j / 4][i][j % 4];
      value = weighted<kInverse>(value, model(i, j), -1.f, least_base);
    }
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
  using Shared = Vec8<BFloat16>;
  using Accumulators = Tile<BFloat16, 1, kTileN>;
  constexpr bool kDivides = kWeighting == kInverse;
  constexpr int kPanelWidth = kTiles * kTileN, kPackedVec8s = kSteps * 4 * kPanelWidth;
  constexpr int kStageVec8s = (1 + kDivides) * kPackedVec8s;
  const auto block = BlockTile<float>::find(matrix, factor, shape, kTileM);
  const int row = KTile<float>::row(), k_tiles = ceil_div(block.end - block.begin, kTileK);
  KTile<float> values;
  values.read(block, block.begin);
  OwnRows<kPanelWidth> mine;
  if constexpr (kDivides) mine.read(own, block, shape.width, used);

  Pipeline<Shared> pipeline{&block_shared<PipelineBarriers<>>(), 0, kStageVec8s, kStages},
      producer = pipeline;
  if (threadIdx.x == 0) pipeline.barriers->initialize(kThreads);
  __syncthreads();
  const int64_t first_k_tile =
      int64_t(block.panel) * ceil_div(shape.k_size, kTileK) + block.begin / kTileK;
  const auto fill = [&](int k_tile) {
    if (threadIdx.x >= kProducerThreads || k_tile >= k_tiles) return;
    Barrier& barrier = producer.acquire();
    const int64_t first = (first_k_tile + k_tile) * kPackedVec8s;
    barrier.copy(producer.data(), (const Shared*)packed + first, kPackedVec8s * sizeof(Shared));
    if constexpr (kDivides)
      barrier.copy(producer.data() + kPackedVec8s, (const Shared*)transposed + first,
                   kPackedVec8s * sizeof(Shared));
    barrier.arrive_after_copies(kStageVec8s * sizeof(Shared));
    producer.advance();
  };
  fill(0);

  Accumulators totals[kTiles], acc;
  acc.clear();
#pragma unroll
  for (Accumulators& total : totals) total.clear();
  for (int k_tile = 0; k_tile < k_tiles; ++k_tile) {
    const int begin = block.begin + k_tile * kTileK;
    fill(k_tile + 1);
    values.prefetch_later(block, begin + 2 * kTileK);
    if constexpr (kDivides) {
      pipeline.wait();
      mine.divide(values, pipeline.offset() + kPackedVec8s, least_base);
    }
    const auto fragments = split(values);
    values.read(block, begin + kTileK);
    if constexpr (!kDivides) pipeline.wait();
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      if (tile > 0 && block.panel * kPanelWidth + tile * kTileN >= used.columns) break;
      multiply(acc, fragments, pipeline.offset() + tile * kTileN, kPanelWidth,
               !kDivides && block.is_gram);
#pragma unroll
      for (int i = 0; i < 2 * Accumulators::kColumns; ++i)
        totals[tile](i % 2, i / 2) += acc(i % 2, i / 2);
    }
    pipeline.release(pipeline.stage);
    pipeline.advance();
  }

#pragma unroll
  for (int item = 0; item < kTiles * Accumulators::kColumns; ++item) {
    const int tile = item / Accumulators::kColumns, i = item % 2,
              j = item % Accumulators::kColumns - i;
    const int column = block.panel * kPanelWidth + tile * kTileN + Accumulators::column(j);
    float* to = partials + block.target + int64_t(row + i) * shape.width + used.unpacked(column);
    if (row + i < block.rows && used.exists(column))
      *(Vector<float, 2>*)to = {totals[tile](i, j), totals[tile](i, j + 1)};
  }
}
