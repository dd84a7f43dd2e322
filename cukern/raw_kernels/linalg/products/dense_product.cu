// A dense matrix, or its transpose, times the stack `other`, by plain multiply-adds. The matrix may
// be weighted, as weighting.cuh describes.
#include "linalg/products/dense_mainloop.cuh"
#include "linalg/products/weighting.cuh"

template <class Real, int kLanes, int kRows, int kWeighting>
__global__ void __launch_bounds__(kThreads, sizeof(Real) == 4 ? 4 : 3)
    dense_product(const Real* matrix, const Real* own, const Real* other, Real* partials,
                  DenseProduct shape, double power, Real least_base) {
  using Mainloop = DenseMainloop<Real, kLanes, kRows>;
  using Row = typename Mainloop::Row;
  const auto block = BlockTile<Real>::find(matrix, other, shape, Mainloop::kBlockRows);
  const int64_t width = shape.width;
  const int first = block.panel * Row::kPanel, columns = shape.pitch - first;
  const auto own_row = [&](int i) {
    return own + (block.first_row + min(Mainloop::row(i), block.rows - 1)) * width + block.column;
  };

  Row mine[kRows], acc[kRows] = {};
  if constexpr (kWeighting != kUnweighted)
#pragma unroll
    for (int i = 0; i < kRows; ++i) mine[i] = Row::read(own_row(i) + first, columns);
  Mainloop::run(block, other, shape, [&](int i, Real value, const Row& theirs, int k) {
    if constexpr (kWeighting != kUnweighted) {
      const Real elsewhere =
          Row::dot_elsewhere(own_row(i), other + k * width + block.column, shape.pitch, first);
      value = weighted<kWeighting>(value, mine[i].dot(theirs, elsewhere), Real(power), least_base);
    }
    acc[i].add(value, theirs);
  });
#pragma unroll
  for (int i = 0; i < kRows; ++i)
    if (Mainloop::row(i) < block.rows)
      acc[i].write(partials + block.target + Mainloop::row(i) * width + first, columns);
}
