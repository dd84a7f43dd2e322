// A float32 matrix, or its transpose, times a factor, on the tensor cores.
//
// Each thread loads its own fragments of the matrix, a stage ahead, and splits them in registers;
// only the packed factor passes through shared memory. Tensor cores truncate, which would bias a
// long sum of positive terms, so each stage starts from zero and is added to the total with
// rounding.
#include "common/k_chunk.cuh"
#include "common/pipeline.cuh"
#include "linalg/products/k_tile.cuh"
#include "linalg/products/used_columns.cuh"

constexpr int kStageDepth = Stage<float>::kDepth;

// A stage of the matrix, split.
struct Fragments {
  Fragment high[kSteps], low[kSteps];

  __device__ explicit Fragments(const Stage<float>& stage) {
#pragma unroll
    for (int item = 0; item < 4 * kSteps; ++item) {
      const int step = item / 4, pair = item % 4;
      const float* values = stage.at[step][pair % 2] + pair / 2 * 2;
      const SplitPair parts = split_pair(values[0], values[1]);
      high[step].pairs[pair] = parts.high, low[step].pairs[pair] = parts.low;
    }
  }

  // Replaces the sums by the product with a tile of the packed factor, at Vec8 number `first`.
  template <class Sums>
  __device__ void multiply(Sums& sums, int first, int panel_width, bool is_gram) const {
    const auto part = [&](int step, bool is_low) {
      return Operand{first + (2 * step + is_low) * 2 * panel_width, panel_width};
    };
    sums.begin();
    // The small terms go first, while the sums are small.
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      sums.multiply(low[step], part(step, false), step > 0);
      sums.multiply(high[step], part(step, true), true);
    }
#pragma unroll
    for (int step = 0; step < kSteps; ++step) sums.multiply(high[step], part(step, false), true);
    sums.commit();
    sums.wait();
    if (!is_gram) return;
    // On the diagonal, the products of low parts are squares, and do not cancel.
    sums.begin();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) sums.multiply(low[step], part(step, true), true);
    sums.commit();
    sums.wait();
  }
};

// A panel is kTiles tiles wide. They take turns, because each needs its sums twice over.
template <int kTileWidth, int kTiles>
__global__ void __launch_bounds__(kStageThreads, kTileWidth <= 32 ? 2 : 1)
    tiled_product(const float* matrix, const float* factor, const uint16_t* packed, float* parts,
                  DenseProduct shape, Packing packing) {
  using Shared = Vec8<BFloat16>;
  using Sums = Tile<BFloat16, 1, kTileWidth>;
  constexpr int kWidth = kTiles * kTileWidth, kSlotVec8s = kSteps * 4 * kWidth;
  const auto strip = Strip<float>::find(matrix, factor, shape, kStageRows);
  const int row = Stage<float>::row(), stages = ceil_div(strip.end - strip.begin, kStageDepth);
  Stage<float> values;
  values.read(strip, strip.begin);

  Ring<Shared> ring{&block_shared<RingBarriers>(), 0, kSlotVec8s, kSlots}, ahead = ring;
  if (threadIdx.x == 0) ring.barriers->initialize(kStageThreads);
  __syncthreads();
  const int64_t first_stage =
      int64_t(strip.panel) * ceil_div(shape.depth, kStageDepth) + strip.begin / kStageDepth;
  const auto fill = [&](int stage) {
    if (threadIdx.x >= kProducerThreads || stage >= stages) return;
    Barrier& barrier = ahead.claim();
    barrier.copy(ahead.data(), (const Shared*)packed + (first_stage + stage) * kSlotVec8s,
                 kSlotVec8s * sizeof(Shared));
    barrier.arrive_after_copies(kSlotVec8s * sizeof(Shared));
    ahead.advance();
  };
  fill(0);

  Sums totals[kTiles], sums;
  sums.clear();
#pragma unroll
  for (Sums& total : totals) total.clear();
  for (int stage = 0; stage < stages; ++stage) {
    const int begin = strip.begin + stage * kStageDepth;
    fill(stage + 1);
    values.prefetch_later(strip, begin + 2 * kStageDepth);
    const Fragments fragments(values);
    values.read(strip, begin + kStageDepth);
    ring.await();
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      fragments.multiply(sums, ring.offset() + tile * kTileWidth, kWidth, strip.is_gram);
#pragma unroll
      for (int i = 0; i < 2 * Sums::kColumns; ++i) totals[tile](i % 2, i / 2) += sums(i % 2, i / 2);
    }
    ring.release(ring.slot);
    ring.advance();
  }

#pragma unroll
  for (int item = 0; item < kTiles * Sums::kColumns; ++item) {
    const int tile = item / Sums::kColumns, i = item % 2, j = item % Sums::kColumns - i;
    const int column = strip.panel * kWidth + tile * kTileWidth + Sums::column(j);
    float* to = parts + strip.target + int64_t(row + i) * shape.width + packing.unpacked(column);
    if (row + i < strip.rows && column < packing.columns)
      *(Vector<float, 2>*)to = {totals[tile](i, j), totals[tile](i, j + 1)};
  }
}
