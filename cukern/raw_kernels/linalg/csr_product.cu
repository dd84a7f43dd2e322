// A sparse matrix times the factor `other`, with a row of sums for each piece. The matrix may be
// weighted, as linalg/weights.cuh says.
#include "linalg/csr_walk.cuh"
#include "linalg/weights.cuh"

template <class Real, int kLanes, int kVectors, int kWeight, int kThreads>
__global__ void __launch_bounds__(kThreads, 1)
    csr_product(const Real* own, const Real* other, Real* parts, CsrPieces<Real> matrix,
                double power) {
  using Row = Share<Real, kLanes, kVectors>;
  constexpr int kInFlight = kVectors == 1 ? kEntries : 2;
  const uint32_t width = matrix.width, panels = ceil_div(matrix.width, Row::kPanel);
  const CsrWalk<Real, kLanes> walk(matrix, blockIdx.x / panels);
  const int first = blockIdx.x % panels * Row::kPanel, columns = width - first;

  Row mine, sums{};
  if constexpr (kWeight != kUnweighted)
    mine = Row::read(own + walk.piece.row * width + first, columns);
  walk.for_batches([&](const Entries<Real>& entries) {
#pragma unroll 1
    for (int lane = 0; lane < kLanes; ++lane)
#pragma unroll
      for (int done = 0; done < kEntries; done += kInFlight) {
        Row theirs[kInFlight];
        int depths[kInFlight];
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          depths[i] = walk.from_lane(entries.columns.values[done + i], lane);
          theirs[i] = Row::read(other + first + uint64_t(uint32_t(depths[i])) * width,
                                depths[i] < 0 ? 0 : columns);
        }
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) {
          Real value = walk.from_lane(entries.values.values[done + i], lane);
          if constexpr (kWeight != kUnweighted) {
            const Real* their_row = other + int64_t(max(depths[i], 0)) * width;
            const Real elsewhere =
                Row::dot_elsewhere(own + walk.piece.row * width, their_row, width, first);
            const Real model = mine.dot(theirs[i], elsewhere);
            value = depths[i] < 0 ? 0 : weighted<kWeight>(value, model, Real(power));
          }
          sums.add(value, theirs[i]);
        }
      }
  });
  if (walk.piece.slot >= 0) sums.write(parts + walk.piece.slot * width + first, columns);
}
