// The parts of a float32 product on the tensor cores. Each thread loads its own fragments of the
// matrix, one K tile ahead, and splits them in registers (see split.cuh). Only packed factors pass
// through shared memory. NMF's terms are not negative, so the largest ones set a sum, and one scale
// for each row of a K tile is enough.
#pragma once
#include "common/k_chunk.cuh"
#include "common/pipeline.cuh"
#include "linalg/products/factor_tile.cuh"
#include "linalg/products/k_tile.cuh"
#include "linalg/products/used_columns.cuh"

constexpr int kTileK = KTile<float>::kTileK;

using KTileRows = RowValues<2 * kSteps>;

__device__ inline KTileRows rows_of(const KTile<float>& k_tile, const BlockTile<float>& block) {
  KTileRows rows;
#pragma unroll
  for (int item = 0; item < 8 * kSteps; ++item)
    rows.values[item % 2][item / 2] = k_tile.at(block, item / 8, item % 2, item / 2 % 4);
  return rows;
}

// Each stage has a FactorTile of so many Vec8s from one packed factor, and then one from a second,
// unless that is null. The block's first threads are the producer too.
template <int kFirstVec8s, int kSecondVec8s>
class FactorPipeline : public Pipeline<Vec8<Half>> {
 public:
  __device__ FactorPipeline(const uint16_t* first, const uint16_t* second,
                            const BlockTile<float>& block, const DenseProduct& shape)
      : Pipeline{&block_shared<PipelineBarriers<>>(), 0, kFirstVec8s + kSecondVec8s, kStages},
        producer_(*this),
        first_((const Shared*)first),
        second_((const Shared*)second),
        start_(int64_t(block.panel) * ceil_div(shape.k_size, kTileK) + block.begin / kTileK),
        k_tiles_(ceil_div(block.end - block.begin, kTileK)) {
    if (threadIdx.x == 0) barriers->initialize(kThreads);
    __syncthreads();
    fill(0);
  }

  __device__ int k_tiles() const { return k_tiles_; }

  __device__ void fill(int k_tile) {
    if (threadIdx.x >= kProducerThreads || k_tile >= k_tiles_) return;
    Barrier& barrier = producer_.acquire();
    const int64_t number = start_ + k_tile;
    const int second_bytes = kSecondVec8s && second_ ? kSecondVec8s * sizeof(Shared) : 0;
    barrier.copy(producer_.data(), first_ + number * kFirstVec8s, kFirstVec8s * sizeof(Shared));
    if (second_bytes)
      barrier.copy(producer_.data() + kFirstVec8s, second_ + number * kSecondVec8s, second_bytes);
    barrier.arrive_after_copies(kFirstVec8s * sizeof(Shared) + second_bytes);
    producer_.advance();
  }

 private:
  using Shared = Vec8<Half>;
  Pipeline<Shared> producer_;
  const Shared *const first_, *const second_;
  const int64_t start_;
  const int k_tiles_;
};

// Stores a tile's sums from this column on. `to` is the block's first row, of `width` values.
template <class Totals>
__device__ inline void store_totals(Totals& totals, float* to, int width, int rows,
                                    int first_column, const UsedColumns& used) {
#pragma unroll
  for (int item = 0; item < Totals::kColumns; ++item) {
    const int i = item % 2, j = item - i, row = KTile<float>::row() + i;
    const int column = first_column + Totals::column(j);
    if (row < rows && used.exists(column))
      *(Vector<float, 2>*)(to + int64_t(row) * width + used.unpacked(column)) = {totals(i, j),
                                                                                 totals(i, j + 1)};
  }
}
