// The Gram matrix of each member of a stack, with split-K over the rows. The partial results are
// stored as [slice][component][column of the stack], for split_k.cu to add up. A thread computes
// a square tile.
#include "common/numbers.cuh"

constexpr int kSide = 4;

template <class Real>
__global__ void gram(const Real* factor, Real* partials, int rows, int width, int pitch,
                     int slice_k) {
  using Vec = Vector<Real, kSide>;
  Unravel index{int64_t(blockIdx.x) * blockDim.x + threadIdx.x};
  const int across = index.next(width / kSide) * kSide, down = index.next(pitch / kSide) * kSide;
  const int64_t begin = index.rest * slice_k;
  if (begin >= rows) return;

  Vec sums[kSide] = {};
  const Real* row = factor + begin * width;
  const int count = min(slice_k, int(rows - begin)), member = across / pitch * pitch;
#pragma unroll 8
  for (int done = 0; done < count; ++done, row += width) {
    const Vec left = *(const Vec*)(row + member + down), right = *(const Vec*)(row + across);
#pragma unroll
    for (int i = 0; i < kSide * kSide; ++i)
      sums[i / kSide].values[i % kSide] += left.values[i / kSide] * right.values[i % kSide];
  }
#pragma unroll
  for (int i = 0; i < kSide; ++i)
    *(Vec*)(partials + (index.rest * pitch + down + i) * width + across) = sums[i];
}
