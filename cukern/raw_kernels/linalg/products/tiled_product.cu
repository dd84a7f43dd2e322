// A float32 matrix, or its transpose, times a factor, on the tensor cores.
//
// Each thread loads its own fragments of the matrix, one K tile ahead, and splits them in
// registers. Only the packed factor passes through shared memory. Tensor cores truncate, which
// would bias a long sum of positive terms, so each K tile starts from zero and is added to the
// total with rounding.
#include "common/k_chunk.cuh"
#include "common/pipeline.cuh"
#include "linalg/products/k_tile.cuh"
#include "linalg/products/used_columns.cuh"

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

// A panel is kTiles tiles wide. They are multiplied one after another, because each needs both a
// total and an accumulator in registers.
template <int kTileN, int kTiles>
__global__ void __launch_bounds__(kThreads, kTileN <= 32 ? 2 : 1)
    tiled_product(const float* matrix, const float* factor, const uint16_t* packed, float* partials,
                  DenseProduct shape, UsedColumns used) {
  using Shared = Vec8<BFloat16>;
  using Accumulators = Tile<BFloat16, 1, kTileN>;
  constexpr int kPanelWidth = kTiles * kTileN, kStageVec8s = kSteps * 4 * kPanelWidth;
  const auto block = BlockTile<float>::find(matrix, factor, shape, kTileM);
  const int row = KTile<float>::row(), k_tiles = ceil_div(block.end - block.begin, kTileK);
  KTile<float> values;
  values.read(block, block.begin);

  Pipeline<Shared> pipeline{&block_shared<PipelineBarriers<>>(), 0, kStageVec8s, kStages},
      producer = pipeline;
  if (threadIdx.x == 0) pipeline.barriers->initialize(kThreads);
  __syncthreads();
  const int64_t first_k_tile =
      int64_t(block.panel) * ceil_div(shape.k_size, kTileK) + block.begin / kTileK;
  const auto fill = [&](int k_tile) {
    if (threadIdx.x >= kProducerThreads || k_tile >= k_tiles) return;
    Barrier& barrier = producer.acquire();
    barrier.copy(producer.data(), (const Shared*)packed + (first_k_tile + k_tile) * kStageVec8s,
                 kStageVec8s * sizeof(Shared));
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
    const auto fragments = split(values);
    values.read(block, begin + kTileK);
    pipeline.wait();
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      multiply(acc, fragments, pipeline.offset() + tile * kTileN, kPanelWidth, block.is_gram);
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
    if (row + i < block.rows && column < used.columns)
      *(Vector<float, 2>*)to = {totals[tile](i, j), totals[tile](i, j + 1)};
  }
}
