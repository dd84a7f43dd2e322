// A sparse matrix times the stack `other`, with a row of sums for each piece. The matrix may be
// weighted, as linalg/products/weighting.cuh says.
#include "linalg/products/csr_mainloop.cuh"
#include "linalg/products/weighting.cuh"

template <class Real, int kLanes, int kVectors, int kWeight, int kThreads>
__global__ void __launch_bounds__(kThreads, 1)
    csr_product(const Real* own, const Real* other, Real* parts, CsrPieces<Real> matrix,
                double power, Real least_base) {
  using Row = Share<Real, kLanes, kVectors>;
  const uint32_t width = matrix.width, panels = ceil_div(matrix.pitch, Row::kPanel);
  const uint32_t members = matrix.members, column = blockIdx.x / panels % members * matrix.pitch;
  const CsrWalk<Real, kLanes> walk(matrix, blockIdx.x / panels / members);
  const int first = blockIdx.x % panels * Row::kPanel, columns = matrix.pitch - first;
  const auto own_row = [&] { return own + walk.piece.row * width + column; };

  Row mine, sums{};
  if constexpr (kWeight != kUnweighted) mine = Row::read(own_row() + first, columns);
  const Panel<Real, kLanes, kVectors> panel(other + column, width, matrix.pitch, first);
  walk.for_batches([&](const Entries<Real>& entries, int lanes) {
#pragma unroll 1
    for (int lane = 0; lane < lanes; ++lane) {
      int depths[kEntries];
      Real values[kEntries];
#pragma unroll
      for (int i = 0; i < kEntries; ++i) {
        depths[i] = walk.from_lane(entries.columns.values[i], lane);
        values[i] = walk.from_lane(entries.values.values[i], lane);
      }
#pragma unroll
      for (int i = 0; i < kEntries; ++i) {
        const Row theirs = panel[depths[i]];
        if constexpr (kWeight != kUnweighted) {
          const Real elsewhere = Row::dot_elsewhere(
              own_row(), other + int64_t(depths[i]) * width + column, matrix.pitch, first);
          const Real model = mine.dot(theirs, elsewhere);
          if (values[i] != 0)
            values[i] = weighted<kWeight>(values[i], model, Real(power), least_base);
        }
        sums.add(values[i], theirs);
      }
    }
  });
  if (walk.piece.slot >= 0) sums.write(parts + walk.piece.slot * width + column + first, columns);
}
