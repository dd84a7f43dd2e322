// A sparse matrix times the stack `other`. Each piece of a row writes one row of `partials`. The
// matrix may be weighted, as weighting.cuh describes.
#include "linalg/products/csr_mainloop.cuh"
#include "linalg/products/weighting.cuh"

template <class Real, int kLanes, int kVectors, int kWeighting, int kThreads>
__global__ void __launch_bounds__(kThreads, 1)
    csr_product(const Real* own, const Real* other, Real* partials, CsrPieces<Real> matrix,
                double power, Real least_base) {
  using Row = RowSlice<Real, kLanes, kVectors>;
  const uint32_t width = matrix.width, panels = ceil_div(matrix.pitch, Row::kPanel);
  const uint32_t members = matrix.members, column = blockIdx.x / panels % members * matrix.pitch;
  const CsrMainloop<Real, kLanes> mainloop(matrix, blockIdx.x / panels / members);
  const int first = blockIdx.x % panels * Row::kPanel, columns = matrix.pitch - first;
  const auto own_row = [&] { return own + mainloop.piece.row * width + column; };

  Row mine, acc{};
  if constexpr (kWeighting != kUnweighted) mine = Row::read(own_row() + first, columns);
  const PanelReader<Real, kLanes, kVectors> panel(other + column, width, matrix.pitch, first);
  mainloop.for_batches([&](const Entries<Real>& entries, int lanes) {
#pragma unroll 1
    for (int lane = 0; lane < lanes; ++lane) {
      int ks[kEntries];
      Real values[kEntries];
#pragma unroll
      for (int i = 0; i < kEntries; ++i) {
        ks[i] = mainloop.from_lane(entries.columns.values[i], lane);
        values[i] = mainloop.from_lane(entries.values.values[i], lane);
      }
#pragma unroll
      for (int i = 0; i < kEntries; ++i) {
        const Row theirs = panel[ks[i]];
        if constexpr (kWeighting != kUnweighted) {
          const Real elsewhere = Row::dot_elsewhere(
              own_row(), other + int64_t(ks[i]) * width + column, matrix.pitch, first);
          const Real model = mine.dot(theirs, elsewhere);
          if (values[i] != 0)
            values[i] = weighted<kWeighting>(values[i], model, Real(power), least_base);
        }
        acc.add(values[i], theirs);
      }
    }
  });
  if (mainloop.piece.slot >= 0)
    acc.write(partials + mainloop.piece.slot * width + column + first, columns);
}
