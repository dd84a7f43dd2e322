// Updates the cluster sums incrementally. A row whose label differs from the one that it is
// `counted` under is subtracted from that cluster and added to the new one. Rows counted under -1
// are only added.
//
// A block collects the moves of its rows and sorts them by cluster, so that consecutive moves into
// one cluster are summed in registers and cost one atomic. Each team of lanes then takes a range of
// the moves, and each lane a few features.
#include "common/reduce.cuh"
#include "kmeans/panels.cuh"
#include "kmeans/update/sums.cuh"

constexpr int kThreads = 256;
constexpr int kRowsAtOnce = 8 * kThreads;
constexpr int kBuckets = 1024;
constexpr int kLaneFeatures = 4;
constexpr int kMovesInFlight = 4;
constexpr int kWeighingThreads = 64;  // More would contend for the few addresses of the weights.

struct Moves {
  static constexpr int kCapacity = 2 * kRowsAtOnce;
  struct alignas(8) Move {
    int cluster;
    int row;  // Complemented if the row leaves.
  };
  Move moves[kCapacity];
  uint16_t order[kCapacity];
  int bucket_starts[kBuckets];

  __device__ Move operator[](int rank) const { return moves[order[rank]]; }

  // A counting sort. Clusters that share a bucket stay mixed, which only costs extra atomics.
  __device__ void sort(int count) {
    constexpr int kOwned = kBuckets / kThreads;
    int* owned = bucket_starts + threadIdx.x * kOwned;
    const auto take_place = [&](int i) {
      return atomicAdd(bucket_starts + uint32_t(moves[i].cluster) % kBuckets, 1);
    };
    for (int i = 0; i < kOwned; ++i) owned[i] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += kThreads) take_place(i);
    __syncthreads();
    int size = 0;
    for (int i = 0; i < kOwned; ++i) size += owned[i];
    int end = scan_block(size).before + size;
    for (int i = kOwned - 1; i >= 0; --i) end -= owned[i], owned[i] = end;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += kThreads) order[take_place(i)] = i;
    __syncthreads();
  }
};

// A lane's features: `count` of them, kLanes apart, from `first` on.
struct Features {
  int first, count;
};

// Sums two limbs of kFeatures features in registers, and flushes them whenever the cluster changes.
template <int kFeatures, int kLanes>
class RunningSums {
 public:
  __device__ RunningSums(const Sums& sums, Features features, int limb, int cluster)
      : sums_(sums), features_(features), limb_(limb), cluster_(cluster) {}

  // Returns whether the values have digits in later limbs.
  __device__ bool add(int cluster, double (&values)[kFeatures]) {
    if (cluster != cluster_) flush(), cluster_ = cluster;
#pragma unroll 1
    for (int earlier = 0; earlier < limb_; ++earlier) {
#pragma unroll
      for (double& value : values) take_digit(value), value *= sums_.base;
    }
    if (!take_digits(high_, values)) return false;
    has_low_ = true;
#pragma unroll
    for (double& value : values) value *= sums_.base;
    return take_digits(low_, values);
  }

  __device__ void flush() {
    flush(high_, limb_);
    if (has_low_ && limb_ + 1 < sums_.limbs) flush(low_, limb_ + 1);
    has_low_ = false;
  }

 private:
  __device__ static bool take_digits(int64_t (&digits)[kFeatures], double (&values)[kFeatures]) {
    bool left = false;
#pragma unroll
    for (int j = 0; j < kFeatures; ++j) digits[j] += take_digit(values[j]), left |= values[j] != 0;
    return left;
  }

  __device__ void flush(int64_t (&digits)[kFeatures], int limb) {
    uint64_t* target = sums_.digit(limb, cluster_, features_.first);
#pragma unroll
    for (int j = 0; j < kFeatures; ++j) {
      if (j < features_.count) atomicAdd(target + j * kLanes, uint64_t(digits[j]));
      digits[j] = 0;
    }
  }

  const Sums& sums_;
  const Features features_;
  const int limb_;
  int cluster_;
  int64_t high_[kFeatures] = {}, low_[kFeatures] = {};
  bool has_low_ = false;
};

// Adds this team's range of the moves, which are divided among `threads` threads. `read(row)`
// returns a reader of that row. Two limbs are enough for nearly all values; if some need more, the
// range is read again.
template <int kFeatures, int kLanes, class Read>
__device__ inline void add_share(const Moves& moves, int count, int threads, const Weights& weights,
                                 const Sums& sums, Features features, Read read) {
  const int size = ceil_div(count, threads / kLanes), begin = threadIdx.x / kLanes * size,
            end = min(begin + size, count);
  bool unfinished = begin < end;
#pragma unroll 1
  for (int limb = 0; unfinished && limb < sums.limbs; limb += 2) {
    RunningSums<kFeatures, kLanes> running(sums, features, limb, moves[begin].cluster);
    unfinished = false;
#pragma unroll 1
    for (int batch = begin; batch < end; batch += kMovesInFlight) {
      double values[kMovesInFlight][kFeatures];
      int clusters[kMovesInFlight];
#pragma unroll
      for (int i = 0; i < kMovesInFlight; ++i) {
        const auto move = moves[min(batch + i, end - 1)];
        const uint32_t row = move.row < 0 ? ~move.row : move.row;
        const double weight = weights[row] * (batch + i >= end ? 0
                                              : move.row < 0   ? -sums.base
                                                               : sums.base);
        const auto reader = read(row);
#pragma unroll
        for (int j = 0; j < kFeatures; ++j)
          values[i][j] =
              j < features.count ? __dmul_rn(reader(features.first + j * kLanes), weight) : 0;
        clusters[i] = move.cluster;
      }
#pragma unroll
      for (int i = 0; i < kMovesInFlight; ++i) unfinished |= running.add(clusters[i], values[i]);
    }
    running.flush();
  }
}

template <int kLanes, class Rows>
__device__ inline void add_moves(const Rows& rows, const Weights& weights, const Sums& sums,
                                 Moves& moves, int count) {
  moves.sort(count);
  if (threadIdx.x < kWeighingThreads)
    add_share<1, 1>(moves, count, kWeighingThreads, weights, sums, {sums.n_features, 1},
                    [](int64_t) { return [](int) { return 1.0; }; });
#pragma unroll 1
  for (int first = threadIdx.x % kLanes; first < sums.n_features; first += kLanes * kLaneFeatures)
    add_share<kLaneFeatures, kLanes>(moves, count, kThreads, weights, sums,
                                     {first, ceil_div(sums.n_features - first, kLanes)},
                                     [&](int64_t row) { return rows.read(row, sums.unit); });
  __syncthreads();
}

// A block takes `block_rows` rows. If `labels` is null, every row has label 0.
template <class Rows, int kLanes>
__global__ void __launch_bounds__(kThreads, 2)
    move_rows(Rows rows, Weights weights, const int* labels, int* counted, Sums sums,
              int block_rows) {
  constexpr int kOwned = kRowsAtOnce / kThreads;
  Moves& moves = block_shared<Moves>();
  int first = blockIdx.x * block_rows, moved = 0;
  const int end = first + min(block_rows, rows.n_rows - first);
  while (first < end) {
    int count = 0;
    for (; first < end; first += kRowsAtOnce) {
      int joins[kOwned], leaves[kOwned], own = 0;
#pragma unroll
      for (int i = 0, row = first + threadIdx.x; i < kOwned; ++i, row += kThreads) {
        joins[i] = row >= end ? -1 : labels ? labels[row] : 0;
        leaves[i] = row >= end ? -1 : counted[row];
      }
#pragma unroll
      for (int i = 0; i < kOwned; ++i) own += joins[i] == leaves[i] ? 0 : leaves[i] < 0 ? 1 : 2;
      const auto [before, total] = scan_block(own);
      if (count + total > Moves::kCapacity) break;
#pragma unroll
      for (int i = 0, row = first + threadIdx.x, slot = count + before; i < kOwned;
           ++i, row += kThreads) {
        if (joins[i] == leaves[i]) continue;
        moves.moves[slot++] = {joins[i], row};
        if (leaves[i] >= 0) moves.moves[slot++] = {leaves[i], ~row};
        counted[row] = joins[i], ++moved;
      }
      count += total;
    }
    if (count > 0) add_moves<kLanes>(rows, weights, sums, moves, count);
  }
  moved = reduce_block(moved, Sum{});
  if (threadIdx.x == 0 && moved) atomicAdd(sums.moved, uint64_t(moved));
}
