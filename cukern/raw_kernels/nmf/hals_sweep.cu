// One HALS sweep over a factor, given the data's product with the other factor and that one's Gram
// matrix. Rows are independent, so a team owns kRows of them; components are not, so it visits them
// in order. The Gram matrix is symmetric, which lets the same kernel update W and the transpose of
// H.
//
// A block keeps to one member of the stack, whose Gram matrices lie side by side too. `violations`
// gets each block's sum of the projected gradient's magnitudes, as [member][block].
#include "linalg/products/row_slice.cuh"
#include "linalg/products/weighting.cuh"
#include "nmf/update.cuh"

// Sweeps one panel of a block's rows.
template <class Real, int kLanes, int kRows>
struct Sweep {
  using Row = Share<Real, kLanes, 16 / kFullVector<Real>>;
  static constexpr int kVector = Row::kVector;
  using Run = Vector<Real, kVector>;

  // As many rows of the Gram matrix as are in shared memory at a time.
  static constexpr int kFitting = 32768 / sizeof(Real) / Row::kPanel;
  static constexpr int kStaged = kFitting < Row::kPanel ? kFitting : Row::kPanel;
  struct Stage {
    alignas(16) Real gram[kStaged][Row::kPanel];
  };

  const Update& update;
  const Real *factor, *product, *gram;
  Real* swept;
  uint32_t member;  // Its first column.
  uint32_t first_row;
  int first;  // The panel's first component.
  Row values[kRows];
  Real violations[kRows];

  __device__ double run() {
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      values[i] = Row::read(factor + offset(i) + first, update.pitch - first);
#pragma unroll
    for (int vector = 0; vector < Row::kValues / kVector; ++vector) descend(vector);
    double violation = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      if (row(i) < update.rows) {
        values[i].write(swept + offset(i) + first, update.pitch - first);
        violation += violations[i];
      }
    return violation;
  }

  __device__ uint32_t row(int i) const {
    return first_row + (i * blockDim.x + threadIdx.x) / kLanes;
  }
  __device__ uint64_t offset(int i) const {
    return uint64_t(min(row(i), uint32_t(update.rows - 1))) * uint32_t(update.width) + member;
  }

  // Visits the components that are in this vector of each lane.
  __device__ void descend(int vector) {
    Run targets[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) targets[i] = target(i, first + Row::column(vector));
#pragma unroll 1
    for (int lane = 0; lane < kLanes && first + Row::column(vector, lane) < update.rank; ++lane) {
      const int column = Row::column(vector, lane);
      if (column % kStaged == 0) stage(first + column);
#pragma unroll
      for (int k = 0; k < kVector; ++k) {
        const Row weights = Row::read_whole(block_shared<Stage>().gram[column % kStaged + k]);
        const bool owns = lane == threadIdx.x % kLanes && first + column + k < update.rank;
        const int place = vector * kVector + k;
        const Real rate = weights[place] != 0 ? quotient(Real(1), weights[place]) : 0;
#pragma unroll
        for (int i = 0; i < kRows; ++i) {
          const Real gradient = values[i].dot(weights) - targets[i].values[k];
          if (owns) step(values[i][place], gradient, rate, violations[i]);
        }
      }
    }
  }

  __device__ void step(Real& value, Real gradient, Real rate, Real& violation) const {
    const Real floor = update.floor;
    violation += max(-gradient, value > floor ? gradient : Real(0));
    value -= gradient * rate;
    if (value < floor)
      value = floor;  // Unlike max(), this keeps the NaN that tells of an overflow.
  }

  // The product, less the L1 penalty and what other panels explain. Earlier ones are already swept.
  __device__ Run target(int i, int column) const {
    Run run = *(const Run*)(product + offset(i) + min(column, update.pitch - kVector));
#pragma unroll
    for (Real& value : run.values) value -= Real(update.l1);
    if (Row::kMayBePart && update.pitch > Row::kPanel && column < update.pitch)
#pragma unroll 1
      for (int other = 0; other < update.rank; ++other) {
        if (other >= first && other < first + Row::kPanel) continue;
        const Real known = (other < first ? swept : factor)[offset(i) + other];
        const Run weights = *(const Run*)(gram + int64_t(other) * update.width + member + column);
#pragma unroll
        for (int k = 0; k < kVector; ++k) run.values[k] -= known * weights.values[k];
      }
    return run;
  }

  // Brings in the Gram matrix from this row on, with the L2 penalty on its diagonal.
  __device__ void stage(int component) const {
    constexpr int kAcross = Row::kPanel / kVector;
    Run* to = (Run*)block_shared<Stage>().gram;
    __syncthreads();
#pragma unroll 4
    for (int item = threadIdx.x; item < min(kStaged, update.pitch - component) * kAcross;
         item += blockDim.x) {
      const int down = component + item / kAcross, across = first + item % kAcross * kVector;
      Run run = read_run<kVector, true>(gram + int64_t(down) * update.width + member + across, 1,
                                        update.pitch - across);
#pragma unroll
      for (int k = 0; k < kVector; ++k) run.values[k] += across + k == down ? Real(update.l2) : 0;
      to[item] = run;
    }
    __syncthreads();
  }
};

template <class Real, int kLanes, int kRows>
__global__ void __launch_bounds__(256, 2)
    hals_sweep(const Real* factor, const Real* product, const Real* gram, Real* swept,
               double* violations, Update update) {
  using Panel = Sweep<Real, kLanes, kRows>;
  const uint32_t block_rows = blockDim.x / kLanes * kRows;
  const uint32_t members = update.members, member = blockIdx.x % members * update.pitch;
  const uint32_t step = gridDim.x / members * block_rows;
  double violation = 0;
  for (uint32_t row = blockIdx.x / members * block_rows; row < update.rows; row += step)
    for (int first = 0; first < update.pitch; first += Panel::Row::kPanel) {
      violation += Panel{update, factor, product, gram, swept, member, row, first}.run();
      __syncthreads();
    }
  violation = reduce_block(violation, Sum{});
  if (threadIdx.x == 0)
    violations[blockIdx.x % members * (gridDim.x / members) + blockIdx.x / members] = violation;
}
