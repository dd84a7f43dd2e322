// softmax(scale * Q K^T) V by plain multiply-adds, with an online softmax.
//
// A block takes kQueries queries and kColumns value columns, and loops over tiles of kKeys keys. A
// team of sixteen threads shares four queries, and divides the columns of both products among its
// threads.
#include "common/numbers.cuh"
#include "common/reduce.cuh"
#include "functional/attention/heads.cuh"

constexpr int kThreads = 128, kTeam = 16, kOwnRows = 4;
constexpr int kQueries = kThreads / kTeam * kOwnRows, kKeys = 64, kColumns = 128, kTileK = 16;

// One K tile of both operands. The odd pitch spreads a column over the banks.
struct SharedStorage {
  double left[kQueries][kTileK + 1];
  double right[kColumns][kTileK + 1];
  double weights[kQueries][kKeys];
};

// A matrix that reads as zero beyond its edges.
struct Matrix {
  const double* values;
  int rows, k_size;
  int64_t row_stride, k_stride;

  template <int kRows>
  __device__ void load(double (*to)[kTileK + 1], int first) const {
    for (int i = threadIdx.x; i < kRows * kTileK; i += kThreads) {
      const int row = k_stride == 1 ? i / kTileK : i % kRows;
      const int k = k_stride == 1 ? i % kTileK : i / kRows;
      const bool inside = row < rows && first + k < k_size;
      to[row][k] = inside ? values[row * row_stride + (first + k) * k_stride] : 0;
    }
  }
};

__device__ inline int own_row(int i) { return threadIdx.x / kTeam * kOwnRows + i; }
__device__ inline int own_column(int j) { return threadIdx.x % kTeam + j * kTeam; }

// Accumulates `left` times the transpose of `right`.
template <int kOwnColumns>
__device__ inline void add_product(double (&sums)[kOwnRows][kOwnColumns], const Matrix& left,
                                   const Matrix& right) {
  SharedStorage& shared = block_shared<SharedStorage>();
  for (int first = 0; first < right.k_size; first += kTileK) {
    __syncthreads();
    left.load<kQueries>(shared.left, first);
    right.load<kOwnColumns * kTeam>(shared.right, first);
    __syncthreads();
#pragma unroll 2
    for (int k = 0; k < kTileK; ++k)
#pragma unroll
      for (int i = 0; i < kOwnRows; ++i)
#pragma unroll
        for (int j = 0; j < kOwnColumns; ++j)
          sums[i][j] += shared.left[own_row(i)][k] * shared.right[own_column(j)][k];
  }
}

__global__ void __launch_bounds__(kThreads)
    attention_float64(const double* query, const double* key, const double* value, double* output,
                      Heads heads) {
  Unravel index{blockIdx.x};
  const int first_query = index.next(ceil_div(heads.queries, kQueries)) * kQueries;
  const int first_column = index.next(ceil_div(heads.value_dim, kColumns)) * kColumns;
  const int64_t first_row = index.rest * heads.queries + first_query;
  const int rows = heads.queries - first_query, columns = heads.value_dim - first_column;
  const Matrix queries{query + first_row * heads.head_dim, rows, heads.head_dim, heads.head_dim, 1};
  auto& weights = block_shared<SharedStorage>().weights;

  double totals[kOwnRows][kColumns / kTeam] = {}, sums[kOwnRows] = {}, greatest[kOwnRows];
#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) greatest[i] = -0x1.fffffffffffffp1023;
  for (int done = 0; done < heads.keys; done += kKeys) {
    const int keys = min(kKeys, heads.keys - done);
    const int64_t first_key = index.rest * heads.keys + done;
    double scores[kOwnRows][kKeys / kTeam] = {};
    add_product(scores, queries,
                {key + first_key * heads.head_dim, keys, heads.head_dim, heads.head_dim, 1});
#pragma unroll
    for (int i = 0; i < kOwnRows; ++i) {
      double top = greatest[i];
#pragma unroll
      for (int j = 0; j < kKeys / kTeam; ++j) {
        scores[i][j] = own_column(j) < keys ? __dmul_rn(scores[i][j], heads.scale) : -infinity();
        top = fmax(top, scores[i][j]);
      }
      top = reduce_lanes<kTeam>(top, Max{}, kWholeWarp);
      const double correction = exp(greatest[i] - top);
      greatest[i] = top, sums[i] *= correction;
#pragma unroll
      for (int j = 0; j < kColumns / kTeam; ++j) totals[i][j] *= correction;
#pragma unroll
      for (int j = 0; j < kKeys / kTeam; ++j)
        sums[i] += weights[own_row(i)][own_column(j)] = exp(scores[i][j] - top);
    }
    const double* values = value + first_key * heads.value_dim + first_column;
    add_product(totals, {weights[0], kQueries, kKeys, kKeys, 1},
                {values, columns, keys, 1, heads.value_dim});
  }

#pragma unroll
  for (int i = 0; i < kOwnRows; ++i) {
    const double sum = reduce_lanes<kTeam>(sums[i], Sum{}, kWholeWarp);
    const double inverse = sum == 0 ? 0 : 1 / sum;
    double* row = output + (first_row + own_row(i)) * heads.value_dim + first_column;
#pragma unroll
    for (int j = 0; j < kColumns / kTeam; ++j)
      if (own_row(i) < rows && own_column(j) < columns) row[own_column(j)] = totals[i][j] * inverse;
  }
}
