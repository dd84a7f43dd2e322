// Multiplies A and B, each stored as [Vec8][row][8], through one warpgroup's tile product.
#include "common/barrier.cuh"
#include "common/tile.cuh"

template <class Element, int kAtomsM, int kTileN>
__global__ void tile_product(const Vec8<Element>* a, const Vec8<Element>* b, int steps,
                             int first_row, int a_rows, float* product) {
  Barrier& barrier = block_shared<Barrier>();
  if (threadIdx.x == 0) barrier.initialize(kProducerThreads);
  __syncthreads();
  const int a_size = 2 * steps * a_rows, b_size = 2 * steps * kTileN;
  if (threadIdx.x < kProducerThreads) {
    barrier.copy(dynamic_shared(), a, 16 * a_size);
    barrier.copy(dynamic_shared() + 16 * a_size, b, 16 * b_size);
    barrier.arrive_after_copies(16 * (a_size + b_size));
  }
  barrier.wait(0);

  Tile<Element, kAtomsM, kTileN> tile;
  for (int step = 0; step < steps; ++step) {
    tile.begin();
    tile.multiply({2 * step * a_rows + first_row, a_rows}, {a_size + 2 * step * kTileN, kTileN},
                  step > 0);
    tile.commit();
  }
  tile.wait();
#pragma unroll
  for (int i = 0; i < tile.kRows; ++i)
#pragma unroll
    for (int j = 0; j < tile.kColumns; ++j)
      product[tile.row(i) * kTileN + tile.column(j)] = tile(i, j);
  if (threadIdx.x == 0) product[kAtomsM * kAtomM * kTileN] = kStepError;
}
