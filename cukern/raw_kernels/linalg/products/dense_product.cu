// A dense matrix, or its transpose, times the stack `other`, by plain multiply-adds. The matrix
// may be weighted, as linalg/products/weighting.cuh says.
#include "linalg/products/dense_mainloop.cuh"
#include "linalg/products/weighting.cuh"

template <class Real, int kLanes, int kRows, int kWeight>
__global__ void __launch_bounds__(kWalkThreads, sizeof(Real) == 4 ? 4 : 3)
    dense_product(const Real* matrix, const Real* own, const Real* other, Real* parts,
                  DenseProduct shape, double power, Real least_base) {
  using Walk = DenseWalk<Real, kLanes, kRows>;
  using Row = typename Walk::Row;
  const auto strip = Strip<Real>::find(matrix, other, shape, Walk::kBlockRows);
  const int64_t width = shape.width;
  const int first = strip.panel * Row::kPanel, columns = shape.pitch - first;
  const auto own_row = [&](int i) {
    return own + (strip.first_row + min(Walk::row(i), strip.rows - 1)) * width + strip.column;
  };

  Row mine[kRows], sums[kRows] = {};
  if constexpr (kWeight != kUnweighted)
#pragma unroll
    for (int i = 0; i < kRows; ++i) mine[i] = Row::read(own_row(i) + first, columns);
  Walk::run(strip, other, shape, [&](int i, Real value, const Row& theirs, int depth) {
    if constexpr (kWeight != kUnweighted) {
      const Real elsewhere =
          Row::dot_elsewhere(own_row(i), other + depth * width + strip.column, shape.pitch, first);
      value = weighted<kWeight>(value, mine[i].dot(theirs, elsewhere), Real(power), least_base);
    }
    sums[i].add(value, theirs);
  });
#pragma unroll
  for (int i = 0; i < kRows; ++i)
    if (Walk::row(i) < strip.rows)
      sums[i].write(parts + strip.target + Walk::row(i) * width + first, columns);
}
