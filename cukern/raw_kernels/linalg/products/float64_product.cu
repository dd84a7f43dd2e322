// A float64 matrix, or its transpose, times a factor, on the tensor cores.
//
// Each thread loads its own share of the matrix. All of them copy a panel of the
// factor's columns into a ring.
#include "common/float64_tile.cuh"
#include "common/pipeline.cuh"
#include "linalg/products/k_tile.cuh"
#include "linalg/products/used_columns.cuh"

template <int kWidth>
__global__ void __launch_bounds__(kStageThreads, kWidth <= 32 ? 2 : 1)
    float64_product(const double* matrix, const double* factor, double* parts, DenseProduct shape,
                    Packing packing) {
  using Values = Stage<double>;
  constexpr int kPitch = Float64Tile<kWidth>::kPitch, kCopiers = kStageThreads / Values::kDepth;
  constexpr bool kHasRoom = 32 < kWidth && kWidth < 128;  // In its registers, for two stages.
  const auto strip = Strip<double>::find(matrix, factor, shape, kStageRows);
  Values next;
  next.read(strip, strip.begin);

  Ring<double> ring{&block_shared<RingBarriers>(), 0, Values::kDepth * kPitch, kSlots},
      ahead = ring;
  if (threadIdx.x == 0) ring.barriers->initialize(kStageThreads, kStageThreads);
  __syncthreads();
  const auto fill = [&](int begin) {
    if (begin >= strip.end) return;
    const int deep = threadIdx.x / kCopiers, own = threadIdx.x % kCopiers * 2;
    const double* row = factor + int64_t(begin + deep) * shape.width;
    Barrier& barrier = ahead.claim();
#pragma unroll
    for (int done = 0; done < kWidth; done += 2 * kCopiers) {
      const int column = strip.panel * kWidth + done + own;
      barrier.copy_vec8(ahead.data() + deep * kPitch + done + own, row + packing.unpacked(column),
                        begin + deep < strip.end && column < packing.columns);
    }
    barrier.arrive_after_vec8s();
    ahead.advance();
  };
  fill(strip.begin);

  Float64Tile<kWidth> tile;
  for (int begin = strip.begin; begin < strip.end; begin += Values::kDepth) {
    fill(begin + Values::kDepth);
    Values::prefetch_later(strip, begin + 2 * Values::kDepth);
    const Values values = next;
    if constexpr (kHasRoom) next.read(strip, begin + Values::kDepth);
    ring.await();
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      tile.add(values.at[step], ring.data() + step * Values::kStep * kPitch);
    ring.release(ring.slot);
    ring.advance();
    if constexpr (!kHasRoom) next.read(strip, begin + Values::kDepth);
  }

#pragma unroll
  for (int item = 0; item < kWidth / 4; ++item) {
    const int row = Values::row() + item % 2;
    const int column = strip.panel * kWidth + item / 2 * 8 + threadIdx.x % 4 * 2;
    const double* sums = tile.sums[item / 2][item % 2];
    double* to = parts + strip.target + int64_t(row) * shape.width + packing.unpacked(column);
    if (row < strip.rows && column < packing.columns) *(Vector<double, 2>*)to = {sums[0], sums[1]};
  }
}
