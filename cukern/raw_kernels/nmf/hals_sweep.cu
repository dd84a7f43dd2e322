// One HALS sweep over a factor, given the data's product with the other factor and that factor's
// Gram matrix. Rows are independent, so a team owns kRows of them. Components are not, so it visits
// them in order. The Gram matrix is symmetric, which lets the same kernel update W and the
// transpose of H.
//
// A block works on one member of the stack. The members' Gram matrices are stacked side by side
// too. `violations` gets each block's sum of the projected gradient's magnitudes, as
// [member][block].
#include "linalg/products/row_slice.cuh"
#include "linalg/products/weighting.cuh"
#include "nmf/update.cuh"

// Sweeps one panel of a block's rows.
template <class Real, int kLanes, int kRows>
struct PanelSweep {
  using Row = RowSlice<Real, kLanes, 16 / kFullVector<Real>>;
  static constexpr int kVector = Row::kVector;
  using Vec = Vector<Real, kVector>;

  // How many rows of the Gram matrix are in shared memory at a time.
  static constexpr int kFitting = 32768 / sizeof(Real) / Row::kPanel;
  static constexpr int kSharedRows = kFitting < Row::kPanel ? kFitting : Row::kPanel;
  struct SharedStorage {
    alignas(16) Real gram[kSharedRows][Row::kPanel];
  };

  const Update& update;
  const Real *factor, *product, *gram;
  Real* swept;
  uint32_t member;  // The member's first column.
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
    Vec targets[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) targets[i] = target(i, first + Row::column(vector));
#pragma unroll 1
    for (int lane = 0; lane < kLanes && first + Row::column(vector, lane) < update.rank; ++lane) {
      const int column = Row::column(vector, lane);
      if (column % kSharedRows == 0) load_gram(first + column);
#pragma unroll
      for (int k = 0; k < kVector; ++k) {
        const Row weights =
            Row::read_whole(block_shared<SharedStorage>().gram[column % kSharedRows + k]);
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

  // The product, minus the L1 penalty and the contributions of the other panels. Earlier panels
  // have already been swept.
  __device__ Vec target(int i, int column) const {
    Vec vec = *(const Vec*)(product + offset(i) + min(column, update.pitch - kVector));
#pragma unroll
    for (Real& value : vec.values) value -= Real(update.l1);
    if (Row::kMayBePart && update.pitch > Row::kPanel && column < update.pitch)
#pragma unroll 1
      for (int other = 0; other < update.rank; ++other) {
        if (other >= first && other < first + Row::kPanel) continue;
        const Real known = (other < first ? swept : factor)[offset(i) + other];
        const Vec weights = *(const Vec*)(gram + int64_t(other) * update.width + member + column);
#pragma unroll
        for (int k = 0; k < kVector; ++k) vec.values[k] -= known * weights.values[k];
      }
    return vec;
  }

  // Loads the Gram matrix from this row on, with the L2 penalty added to its diagonal.
  __device__ void load_gram(int component) const {
    constexpr int kRowVectors = Row::kPanel / kVector;
    Vec* to = (Vec*)block_shared<SharedStorage>().gram;
    __syncthreads();
#pragma unroll 4
    for (int item = threadIdx.x; item < min(kSharedRows, update.pitch - component) * kRowVectors;
         item += blockDim.x) {
      const int gram_row = component + item / kRowVectors,
                gram_column = first + item % kRowVectors * kVector;
      Vec vec =
          load_vector<kVector, true>(gram + int64_t(gram_row) * update.width + member + gram_column,
                                     1, update.pitch - gram_column);
#pragma unroll
      for (int k = 0; k < kVector; ++k)
        vec.values[k] += gram_column + k == gram_row ? Real(update.l2) : 0;
      to[item] = vec;
    }
    __syncthreads();
  }
};

template <class Real, int kLanes, int kRows>
__global__ void __launch_bounds__(256, 2)
    hals_sweep(const Real* factor, const Real* product, const Real* gram, Real* swept,
               double* violations, Update update) {
  using Panel = PanelSweep<Real, kLanes, kRows>;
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
