// A float32 matrix, or its transpose, times a factor, on the tensor cores.
//
// Each thread loads its own fragments of the matrix, a stage ahead, and splits them in registers;
// only the packed factor passes through shared memory. Tensor cores truncate, which would bias a
// long sum of positive terms, so each stage starts from zero and is added to the total with
// rounding.
#include "common/ring.cuh"
#include "common/units.cuh"
#include "linalg/packing.cuh"
#include "linalg/strip.cuh"

constexpr int kWarpgroups = 2, kSteps = 4, kStageDepth = kSteps * kStepDepth, kSlots = 3;

// A stage of the matrix, split.
struct Fragments {
  Fragment high[kSteps], low[kSteps];

  // Replaces the sums by the product with a tile of the packed factor, at octet number `first`.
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

// Two neighboring rows of the matrix, at four neighboring depths of each step.
struct Values {
  float at[kSteps][2][4];

  template <bool kWhole>
  __device__ void read_along_rows(const float* first, int64_t row_step, int rows, int depth) {
#pragma unroll
    for (int item = 0; item < 2 * kSteps; ++item) {
      const int i = item / kSteps, step = item % kSteps, deep = step * kStepDepth;
      const auto run =
          read_run<4, kWhole>(first + i * row_step + deep, 1, i < rows ? depth - deep : 0);
#pragma unroll
      for (int k = 0; k < 4; ++k) at[step][i][k] = run.values[k];
    }
  }

  template <bool kWhole>
  __device__ void read_across_rows(const float* first, int64_t depth_step, int rows, int depth) {
#pragma unroll
    for (int item = 0; item < 4 * kSteps; ++item) {
      const int step = item / 4, k = item % 4, deep = step * kStepDepth + k;
      const auto run = read_run<2, kWhole>(first, 1, deep < depth ? rows : 0);
      at[step][0][k] = run.values[0], at[step][1][k] = run.values[1];
      first += (k < 3 ? 1 : kStepDepth - 3) * depth_step;
    }
  }

  __device__ void read(const Strip<float>& strip, int row, int stage_begin) {
    const int deep = stage_begin + threadIdx.x % 4 * 4, rows = strip.rows - row,
              depth = strip.end - deep;
    const float* first = strip.values + row * strip.row_step + deep * strip.depth_step;
    const auto aligned = [&](int64_t step, int count) {
      return (uint64_t(strip.values) / 4 | step) % count == 0;
    };
    if (strip.depth_step == 1 && aligned(strip.row_step, 4))
      read_along_rows<true>(first, strip.row_step, rows, depth);
    else if (strip.depth_step == 1)
      read_along_rows<false>(first, strip.row_step, rows, depth);
    else if (aligned(strip.depth_step, 2))
      read_across_rows<true>(first, strip.depth_step, rows, depth);
    else
      read_across_rows<false>(first, strip.depth_step, rows, depth);
  }

  __device__ Fragments split() const {
    Fragments fragments;
#pragma unroll
    for (int item = 0; item < 4 * kSteps; ++item) {
      const int step = item / 4, pair = item % 4;
      const float* values = at[step][pair % 2] + pair / 2 * 2;
      const SplitPair parts = split_pair(values[0], values[1]);
      fragments.high[step].pairs[pair] = parts.high, fragments.low[step].pairs[pair] = parts.low;
    }
    return fragments;
  }
};

// Registers hold only one stage's loads, which is too few to keep memory busy. So each thread also
// asks the L2 cache for one line of a later stage.
__device__ inline void prefetch_stage(const Strip<float>& strip, int stage_begin) {
  const bool along_rows = strip.depth_step == 1;
  const int row = along_rows ? threadIdx.x / 2 : threadIdx.x % 4 * 32;
  const int deep = stage_begin + (along_rows ? threadIdx.x % 2 * 32 : threadIdx.x / 4);
  if (row < strip.rows && deep < strip.end)
    prefetch(strip.values + row * strip.row_step + deep * strip.depth_step);
}

// A panel is kTiles tiles wide. They take turns, because each needs its sums twice over.
template <int kTileWidth, int kTiles>
__global__ void __launch_bounds__(kWarpgroups* kWarpgroupSize, kTileWidth <= 32 ? 2 : 1)
    tiled_product(const float* matrix, const float* factor, const uint16_t* packed, float* parts,
                  DenseProduct shape, Packing packing) {
  using Shared = Octet<BFloat16>;
  using Sums = Tile<BFloat16, 1, kTileWidth>;
  constexpr int kWidth = kTiles * kTileWidth, kSlotOctets = kSteps * 4 * kWidth;
  const auto strip = Strip<float>::find(matrix, factor, shape, kWarpgroups * kSlabRows);
  const int row = threadIdx.x / 4 * 2, stages = ceil_div(strip.end - strip.begin, kStageDepth);
  Values values;
  values.read(strip, row, strip.begin);

  Ring<Shared> ring{&block_shared<RingBarriers>(), 0, kSlotOctets, kSlots}, ahead = ring;
  if (threadIdx.x == 0) ring.barriers->initialize(kWarpgroups * kWarpgroupSize);
  __syncthreads();
  const int64_t first_stage =
      int64_t(strip.panel) * ceil_div(shape.depth, kStageDepth) + strip.begin / kStageDepth;
  const auto fill = [&](int stage) {
    if (threadIdx.x >= kLoaders || stage >= stages) return;
    Barrier& barrier = ahead.claim();
    barrier.copy(ahead.data(), (const Shared*)packed + (first_stage + stage) * kSlotOctets,
                 kSlotOctets * sizeof(Shared));
    barrier.arrive_after_copies(kSlotOctets * sizeof(Shared));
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
    prefetch_stage(strip, begin + 2 * kStageDepth);
    const Fragments fragments = values.split();
    values.read(strip, row, begin + kStageDepth);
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
