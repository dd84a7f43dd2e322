// One HALS sweep over a factor, given the data's product with the other factor and that one's Gram
// matrix. Rows are independent, so a team owns kRows of them; components are not, so it visits them
// in order. The Gram matrix is symmetric, which lets the same kernel update W and the transpose of
// H.
//
// `violations` gets each block's sum of the projected gradient's magnitudes.
#include "linalg/share.cuh"
#include "linalg/weights.cuh"
#include "nmf/update.cuh"

constexpr int kThreads = 128;

template <class Real, int kLanes, int kRows>
struct Sweep {
  using Row = Share<Real, kLanes, 16 / kFullVector<Real>>;

  const Update& update;
  const Real* gram;
  Row values[kRows], targets[kRows];
  Real violations[kRows];

  // Visits the components of the panel that starts at `first`.
  __device__ void descend(int first) {
#pragma unroll
    for (int vector = 0; vector < Row::kValues / Row::kVector; ++vector)
#pragma unroll 1
      for (int lane = 0; lane < kLanes; ++lane)
#pragma unroll
        for (int k = 0; k < Row::kVector; ++k) {
          const int component = first + Row::column(vector, lane) + k;
          if (component >= update.rank) return;
          const Real* weights = gram + int64_t(component) * update.width + first;
          step(Row::read(weights, update.width - first), vector * Row::kVector + k,
               lane == threadIdx.x % kLanes);
        }
  }

  // The component is value `place` of the lane that `owns` it.
  __device__ void step(const Row& weights, int place, bool owns) {
    const Real l1 = update.l1, l2 = update.l2, floor = update.floor,
               curvature = weights[place] + l2;
    const Real rate = owns && curvature != 0 ? quotient(Real(1), curvature) : 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const Real value = values[i][place];
      const Real gradient = values[i].dot(weights) - (targets[i][place] - l1) + l2 * value;
      const Real projected = value <= floor ? min(gradient, Real(0)) : gradient;
      if (owns) {
        violations[i] += projected < 0 ? -projected : projected;
        values[i][place] = max(value - gradient * rate, floor);
      }
    }
  }
};

template <class Real, int kLanes, int kRows>
__global__ void __launch_bounds__(kThreads)
    hals_sweep(const Real* factor, const Real* product, const Real* gram, Real* swept,
               double* violations, Update update) {
  using Row = typename Sweep<Real, kLanes, kRows>::Row;
  constexpr int kTeams = kThreads / kLanes, kBlockRows = kTeams * kRows;
  const int64_t width = update.width;
  double violation = 0;
  for (const int64_t tile : grid_stride<kThreads>(ceil_div<int64_t>(update.rows, kBlockRows)))
    for (int first = 0; first < width; first += Row::kPanel) {
      const auto row = [&](int i) { return tile * kBlockRows + i * kTeams + threadIdx.x / kLanes; };
      const auto columns = [&](int i) { return row(i) < update.rows ? width - first : 0; };
      Sweep<Real, kLanes, kRows> sweep{update, gram};
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        sweep.values[i] = Row::read(factor + row(i) * width + first, columns(i));
        sweep.targets[i] = Row::read(product + row(i) * width + first, columns(i));
        // What the other panels explain comes off the target. Earlier ones are already swept.
        if (Row::kMayBePart && width > Row::kPanel && columns(i))
          for (int k = 0; k < update.rank; ++k)
            if (k < first || k >= first + Row::kPanel)
              sweep.targets[i].add(-(k < first ? swept : factor)[row(i) * width + k],
                                   Row::read(gram + k * width + first, columns(i)));
      }
      sweep.descend(first);
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        sweep.values[i].write(swept + row(i) * width + first, columns(i));
        if (columns(i)) violation += sweep.violations[i];
      }
      __syncwarp();
    }
  violation = reduce_block(violation, Sum{});
  if (threadIdx.x == 0) violations[blockIdx.x] = violation;
}
