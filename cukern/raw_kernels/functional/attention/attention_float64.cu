// softmax(scale * Q K^T) V by plain multiply-adds, with a running softmax.
//
// A block takes kQueries queries and kColumns value columns, and walks over the keys kKeys at a
// time. Sixteen neighboring threads share four of the queries, and deal out the columns of both
// products among themselves.
#include "common/numbers.cuh"
#include "common/reduce.cuh"
#include "functional/attention/heads.cuh"

constexpr int kThreads = 128, kTeam = 16, kOwnRows = 4;
constexpr int kQueries = kThreads / kTeam * kOwnRows, kKeys = 64, kColumns = 128, kSlice = 16;

// Both operands pass through here, kSlice deep. The odd pitch spreads a column over the banks.
struct Slices {
  double left[kQueries][kSlice + 1];
  double right[kColumns][kSlice + 1];
  double weights[kQueries][kKeys];
};

// A matrix that reads as zero beyond its edges.
struct Matrix {
  const double* values;
  int rows, depth;
  int64_t row_step, depth_step;

  template <int kRows>
  __device__ void stage(double (*to)[kSlice + 1], int first) const {
    for (int i = threadIdx.x; i < kRows * kSlice; i += kThreads) {
      const int row = depth_step == 1 ? i / kSlice : i % kRows;
      const int k = depth_step == 1 ? i % kSlice : i / kRows;
      const bool inside = row < rows && first + k < depth;
      to[row][k] = inside ? values[row * row_step + (first + k) * depth_step] : 0;
    }
  }
};

__device__ inline int own_row(int i) { return threadIdx.x / kTeam * kOwnRows + i; }
__device__ inline int own_column(int j) { return threadIdx.x % kTeam + j * kTeam; }

// Adds `left` times the transpose of `right` to the sums.
template <int kOwnColumns>
__device__ inline void add_product(double (&sums)[kOwnRows][kOwnColumns], const Matrix& left,
                                   const Matrix& right) {
  Slices& slices = block_shared<Slices>();
  for (int first = 0; first < right.depth; first += kSlice) {
    __syncthreads();
    left.stage<kQueries>(slices.left, first);
    right.stage<kOwnColumns * kTeam>(slices.right, first);
    __syncthreads();
#pragma unroll 2
    for (int k = 0; k < kSlice; ++k)
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i)
#pragma unroll
        for (int j = 0; j < kOwnColumns; ++j)
          sums[i][j] += slices.left[own_row(i)][k] * slices.right[own_column(j)][k];
  }
}

__global__ void __launch_bounds__(kThreads)
    attention_float64(const double* query, const double* key, const double* value, double* output,
                      Heads heads) {
  Digits digits{blockIdx.x};
  const int first_query = digits.next(ceil_div(heads.queries, kQueries)) * kQueries;
  const int first_column = digits.next(ceil_div(heads.value_depth, kColumns)) * kColumns;
  const int64_t first_row = digits.rest * heads.queries + first_query;
  const int rows = heads.queries - first_query, columns = heads.value_depth - first_column;
  const Matrix queries{query + first_row * heads.depth, rows, heads.depth, heads.depth, 1};
  auto& weights = block_shared<Slices>().weights;

  double totals[kOwnRows][kColumns / kTeam] = {}, sums[kOwnRows] = {}, greatest[kOwnRows];
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) greatest[i] = -0x1.fffffffffffffp1023;
  for (int done = 0; done < heads.keys; done += kKeys) {
    const int keys = min(kKeys, heads.keys - done);
    const int64_t first_key = digits.rest * heads.keys + done;
    double scores[kOwnRows][kKeys / kTeam] = {};
    add_product(scores, queries,
                {key + first_key * heads.depth, keys, heads.depth, heads.depth, 1});
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      double top = greatest[i];
#pragma unroll
      for (int j = 0; j < kKeys / kTeam; ++j) {
        scores[i][j] = own_column(j) < keys ? __dmul_rn(scores[i][j], heads.scale) : -infinity();
        top = fmax(top, scores[i][j]);
      }
      top = reduce_lanes<kTeam>(top, Greatest{}, kWholeWarp);
      const double shrink = exp(greatest[i] - top);
      greatest[i] = top, sums[i] *= shrink;
#pragma unroll
      for (int j = 0; j < kColumns / kTeam; ++j) totals[i][j] *= shrink;
#pragma unroll
      for (int j = 0; j < kKeys / kTeam; ++j)
        sums[i] += weights[own_row(i)][own_column(j)] = exp(scores[i][j] - top);
    }
    const double* values = value + first_key * heads.value_depth + first_column;
    add_product(totals, {weights[0], kQueries, kKeys, kKeys, 1},
                {values, columns, keys, 1, heads.value_depth});
  }

#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    const double sum = reduce_lanes<kTeam>(sums[i], Sum{}, kWholeWarp);
    const double inverse = sum == 0 ? 0 : 1 / sum;
    double* row = output + (first_row + own_row(i)) * heads.value_depth + first_column;
#pragma unroll
    for (int j = 0; j < kColumns / kTeam; ++j)
      if (own_row(i) < rows && own_column(j) < columns) row[own_column(j)] = totals[i][j] * inverse;
  }
}
