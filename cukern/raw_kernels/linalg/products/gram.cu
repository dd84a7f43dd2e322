// The Gram matrix of each member of a stack, over one range of the rows. They are stored side by
// side, as [range][component][column], for sum_parts.cu to add up. A thread takes a square tile.
#include "common/numbers.cuh"

constexpr int kSide = 4;

template <class Real>
__global__ void gram(const Real* factor, Real* parts, int rows, int width, int pitch, int range) {
  using Run = Vector<Real, kSide>;
  Digits digits{int64_t(blockIdx.x) * blockDim.x + threadIdx.x};
  const int across = digits.next(width / kSide) * kSide, down = digits.next(pitch / kSide) * kSide;
  const int64_t begin = digits.rest * range;
  if (begin >= rows) return;

  Run sums[kSide] = {};
  const Real* row = factor + begin * width;
  const int count = min(range, int(rows - begin)), member = across / pitch * pitch;
#pragma unroll 4
  for (int done = 0; done < count; ++done, row += width) {
    const Run left = *(const Run*)(row + member + down), right = *(const Run*)(row + across);
#pragma unroll
    for (int i = 0; i < kSide * kSide; ++i)
      sums[i / kSide].values[i % kSide] += left.values[i / kSide] * right.values[i % kSide];
  }
#pragma unroll
  for (int i = 0; i < kSide; ++i)
    *(Run*)(parts + (digits.rest * pitch + down + i) * width + across) = sums[i];
}
