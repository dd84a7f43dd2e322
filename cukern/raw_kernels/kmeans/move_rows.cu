// Brings the sums up to date: a row whose label differs from the one that it is `counted` under
// leaves that cluster and joins the other. Rows counted under -1 only join.
//
// A block sorts the moves of its rows by cluster, so that a run into the same cluster is added up
// in registers and costs one atomic. A warp owns a stretch of moves, and a lane a feature.
#include "common/reduce.cuh"
#include "kmeans/panels.cuh"
#include "kmeans/sums.cuh"

constexpr int kThreads = 256;
constexpr int kRowsPerThread = 8;
constexpr int kBuckets = 1024;
constexpr int kLoadsInFlight = 8;

struct Moves {
  static constexpr int kCapacity = 2 * kThreads * kRowsPerThread;
  int bucket_ends[kBuckets];
  int clusters[kCapacity];
  uint16_t rows[kCapacity];  // Twice the row within the block, plus 1 if it leaves.
};

// Clusters that share a bucket stay mixed, which costs atomics and nothing else.
__device__ inline int sort_moves(Moves& moves, const int (&ends)[kRowsPerThread][2]) {
  const auto for_each_move = [&](auto visit) {
#pragma unroll
    for (int i = 0; i < 2 * kRowsPerThread; ++i) {
      const int cluster = ends[i / 2][i % 2];
      if (cluster >= 0) visit(cluster, 2 * (i / 2 * kThreads + threadIdx.x) + i % 2);
    }
  };
  constexpr int kOwned = kBuckets / kThreads;
  int* owned = moves.bucket_ends + threadIdx.x * kOwned;
  for (int i = 0; i < kOwned; ++i) owned[i] = 0;
  __syncthreads();
  for_each_move([&](int cluster, int) { atomicAdd(moves.bucket_ends + cluster % kBuckets, 1); });
  __syncthreads();
  int count = 0;
  for (int i = 0; i < kOwned; ++i) count += owned[i];
  int end = scan_block(count) + count;
  for (int i = kOwned - 1; i >= 0; --i) end -= owned[i], owned[i] = end;
  __syncthreads();
  for_each_move([&](int cluster, int row) {
    const int slot = atomicAdd(moves.bucket_ends + cluster % kBuckets, 1);
    moves.clusters[slot] = cluster, moves.rows[slot] = row;
  });
  __syncthreads();
  return moves.bucket_ends[kBuckets - 1];
}

// Adds value(row) times the row's signed weight to one feature of the sums, for some of the moves.
template <class Value>
__device__ inline void add_moves(const Moves& moves, int begin, int end, int64_t first_row, const Weights& weights,
                                 const Sums& sums, int feature, Value value) {
  int cluster = moves.clusters[begin];
  int64_t high = 0, low = 0;
  const auto flush = [&] {
    sums.add_digit(0, cluster, feature, high);
    sums.add_digit(1, cluster, feature, low);
    high = low = 0;
  };
  for (int batch = begin; batch < end; batch += kLoadsInFlight) {
    double values[kLoadsInFlight];
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      const int move = moves.rows[min(batch + i, end - 1)];
      const int64_t row = first_row + move / 2;
      values[i] = __dmul_rn(value(row), weights[row] * (move % 2 ? -sums.base : sums.base));
    }
#pragma unroll
    for (int i = 0; i < kLoadsInFlight; ++i) {
      if (batch + i >= end) break;
      if (moves.clusters[batch + i] != cluster) flush(), cluster = moves.clusters[batch + i];
      high += sums.take_digit(values[i]);
      if (values[i] == 0) continue;
      low += sums.take_digit(values[i]);
      sums.add(cluster, feature, values[i], 2);
    }
  }
  flush();
}

// A block takes `block_rows` rows, at most kThreads * kRowsPerThread. Without `labels`, all are 0.
template <class Rows>
__global__ void __launch_bounds__(kThreads)
    move_rows(Rows rows, Weights weights, const int* labels, int* counted, Sums sums, int block_rows) {
  const int64_t first_row = int64_t(blockIdx.x) * block_rows;
  const int n_rows = min(int64_t(block_rows), rows.n_rows - first_row);
  int ends[kRowsPerThread][2], moved = 0;  // The cluster that each row joins, and the one it leaves.
#pragma unroll
  for (int i = 0, row = threadIdx.x; i < kRowsPerThread; ++i, row += kThreads) {
    ends[i][0] = row >= n_rows ? -1 : labels ? labels[first_row + row] : 0;
    ends[i][1] = row >= n_rows ? -1 : counted[first_row + row];
  }
#pragma unroll
  for (int i = 0, row = threadIdx.x; i < kRowsPerThread; ++i, row += kThreads) {
    if (ends[i][0] == ends[i][1]) ends[i][0] = ends[i][1] = -1;
    else counted[first_row + row] = ends[i][0], ++moved;
  }
  moved = reduce_block(moved, Sum{});
  if (moved == 0) return;
  if (threadIdx.x == 0) atomicAdd(sums.moved, uint64_t(moved));

  Moves& moves = block_shared<Moves>();
  const int count = sort_moves(moves, ends), stretch = ceil_div(count, kThreads / kWarpSize);
  const int begin = threadIdx.x / kWarpSize * stretch, end = min(begin + stretch, count);
  if (begin >= end) return;
  for (int feature = lane_index(); feature < sums.n_features; feature += kWarpSize)
    add_moves(moves, begin, end, first_row, weights, sums, feature,
              [&](int64_t row) { return rows.read(row, sums.scale)(feature) * sums.shrink; });

  // The weights are a single feature, so here the lanes share the stretch instead.
  const int share = ceil_div(end - begin, kWarpSize), own = begin + lane_index() * share;
  if (own < end)
    add_moves(moves, own, min(own + share, end), first_row, weights, sums, sums.n_features, [](int64_t) { return 1.0; });
}
