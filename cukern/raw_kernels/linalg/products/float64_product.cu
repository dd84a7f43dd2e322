// A float64 matrix, or its transpose, times a factor, on the tensor cores.
//
// Each thread loads its own fragments of the matrix into registers. All threads together copy a
// panel of the factor into a pipeline.
#include "common/float64_tile.cuh"
#include "common/pipeline.cuh"
#include "linalg/products/k_tile.cuh"
#include "linalg/products/used_columns.cuh"

template <int kTileN>
__global__ void __launch_bounds__(kThreads, kTileN <= 32 ? 2 : 1)
    float64_product(const double* matrix, const double* factor, double* partials,
                    DenseProduct shape, UsedColumns used) {
  using Values = KTile<double>;
  constexpr int kPitch = Float64Tile<kTileN>::kPitch, kCopiers = kTileN / 2;
  constexpr int kRowsAtOnce = kThreads / kCopiers;
  // Loads are hidden by a second block for narrow panels, and by spare registers for a second K
  // tile for middling ones. The widest refills half of its K tile while it multiplies the other
  // half.
  constexpr bool kHasSpareRegisters = 32 < kTileN && kTileN < 128;
  constexpr int kEarlySteps = kTileN == 128 ? kSteps / 2 : 0;
  const auto block = BlockTile<double>::find(matrix, factor, shape, kTileM);
  Values next;
  next.read(block, block.begin);

  Pipeline<double> pipeline{&block_shared<PipelineBarriers<>>(), 0, Values::kTileK * kPitch,
                            kStages},
      producer = pipeline;
  if (threadIdx.x == 0) pipeline.barriers->initialize(kThreads, kThreads);
  __syncthreads();
  const int own_row = threadIdx.x / kCopiers, own = threadIdx.x % kCopiers * 2;
  const int own_column = block.panel * kTileN + own;
  const double* source = factor + used.unpacked(own_column);
  const auto fill = [&](int begin) {
    if (begin >= block.end) return;
    Barrier& barrier = producer.acquire();
    const double* from = source + int64_t(begin + own_row) * shape.width;
#pragma unroll
    for (int done = 0; done < Values::kTileK; done += kRowsAtOnce) {
      const int row = done + own_row;
      if (kThreads % kCopiers == 0 || (own_row < kRowsAtOnce && row < Values::kTileK))
        barrier.copy_vec8(producer.data() + row * kPitch + own, from,
                          begin + row < block.end && own_column < used.columns);
      from += kRowsAtOnce * int64_t(shape.width);
    }
    barrier.arrive_after_vec8s();
    producer.advance();
  };
  fill(block.begin);

  Float64Tile<kTileN> tile;
  for (int begin = block.begin; begin < block.end; begin += Values::kTileK) {
    fill(begin + Values::kTileK);
    Values::prefetch_later(block, begin + 2 * Values::kTileK);
    const Values values = next;
    if constexpr (kHasSpareRegisters) next.read(block, begin + Values::kTileK);
    pipeline.wait();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const auto at = [&](int i, int k) { return values.at(block, step, i, k); };
      tile.add({{at(0, 0), at(0, 1)}, {at(1, 0), at(1, 1)}},
               pipeline.data() + step * Values::kStep * kPitch);
      if constexpr (kEarlySteps > 0)
        if (step + 1 == kEarlySteps) next.read<0, kEarlySteps>(block, begin + Values::kTileK);
    }
    pipeline.release(pipeline.stage);
    pipeline.advance();
    if constexpr (!kHasSpareRegisters)
      next.read<kEarlySteps, kSteps - kEarlySteps>(block, begin + Values::kTileK);
  }

#pragma unroll
  for (int item = 0; item < kTileN / 4; ++item) {
    const int row = Values::row() + item % 2;
    const int column = block.panel * kTileN + item / 2 * 8 + threadIdx.x % 4 * 2;
    const double* acc = tile.acc[item / 2][item % 2];
    double* to = partials + block.target + int64_t(row) * shape.width + used.unpacked(column);
    if (row < block.rows && column < used.columns) *(Vector<double, 2>*)to = {acc[0], acc[1]};
  }
}
