// A HALS sweep over W, and the sums that the sweep over H then needs, in one read of a dense
// float32 X. A row of W depends only on its own row of X. So a team of warps takes eight rows,
// multiplies them by H^T, sweeps those rows of W, and adds their share of X^T W while they are
// still in registers. Meanwhile its next eight rows are copied to shared memory.
//
// H stays in shared memory and X^T W in registers, which limits the features and the rank. Each
// warp of a team takes kSteps tiles of 16 columns. All of them make the team's sweep, which takes
// less time than to pass its result around.
#include "common/barrier.cuh"
#include "common/reduce.cuh"
#include "common/vectors.cuh"
#include "common/warp_tile.cuh"
#include "linalg/products/weighting.cuh"
#include "nmf/update.cuh"

constexpr int kThreads = 256, kWarps = kThreads / kWarpSize, kTeamRows = 8, kRank = 16;

__device__ inline void add(WarpTile& total, const WarpTile& part, float weight = 1) {
#pragma unroll
  for (int i = 0; i < 4; ++i) total.values[i] += weight * part.values[i];
}

// H's Gram matrix with the L2 penalty, as [component][quad of components], split at its diagonal.
struct SweepWeights {
  WarpTile of_old[kRank][4];
  WarpTile of_new[kRank][4];
  WarpTile rates[4];

  __device__ void set(int row, int quad, const WarpTile& gram, float l2) {
    WarpTile before{}, after{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int own = 4 * quad + i;
      const float weight = gram.values[i] + (row == own ? l2 : 0);
      before.values[i] = row < own ? weight : 0, after.values[i] = row < own ? 0 : weight;
      if (row == own) rates[quad].values[i] = weight != 0 ? quotient(1.f, weight) : 0;
    }
    of_new[row][quad] = before, of_old[row][quad] = after;
  }

  // Sweeps a tile of W. A gradient starts with the old values from its own component on, and gains
  // the new ones as the sweep reaches them. Returns the lane's sum of the projected gradient's
  // magnitudes.
  __device__ float sweep(WarpTile& w, const WarpTile& product, const Update& update) const {
    const int quad = lane_index() % 4, first_lane = lane_index() - quad;
    const float floor = update.floor, l1 = update.l1;
    const WarpTile rate = rates[quad];
    WarpTile gradient{l1, l1, l1, l1};
    const auto stepped = [&](int i) {
      const float result = w.values[i] - gradient.values[i] * rate.values[i];
      return result < floor ? floor : result;  // Unlike max(), this keeps the NaN of an overflow.
    };
    const auto add_all = [&](const WarpTile(&weights)[kRank][4], auto value) {
#pragma unroll 1
      for (int owner = 0; 4 * owner < update.rank; ++owner)
#pragma unroll
        for (int i = 0; i < 4; ++i)
          add(gradient, weights[4 * owner + i][quad],
              __shfl_sync(kWholeWarp, value(i), first_lane + owner));
    };
    add(gradient, product, -1);
    add_all(of_old, [&](int i) { return w.values[i]; });
    add_all(of_new, stepped);
    float violation = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool exists = 4 * quad + i < update.rank;
      const float slope = gradient.values[i];
      violation += exists ? max(-slope, w.values[i] > floor ? slope : 0.f) : 0;
      w.values[i] = exists ? stepped(i) : 0;
    }
    return violation;
  }
};

template <int kSteps, int kTeamWarps, bool kAligned>
class OneRead {
 public:
  __device__ OneRead(const float* X, int n_columns, const Update& update)
      : X_(X), n_columns_(n_columns), update_(update) {
    if (lane_index() == 0) shared_.arrived[warp()].initialize(kCopiers);
    if constexpr (kAligned) {
      for (int item = lane_index(); item < kTeamRows * kPitch / 4; item += kWarpSize)
        ((WarpTile*)stage())[item] = {};
      fence_shared_writes();
    }
    __syncwarp();
    copy_rows(blockIdx.x * kBlockRows);
  }

  // Copies H^T to shared memory, and finds its Gram matrix.
  __device__ void load_h(const float* Ht) {
    constexpr int kBatch = 4;
    WarpTile gram[2] = {};
#pragma unroll 1
    for (int first = team(); first < kSteps; first += kBatch * kTeams) {
      WarpTile rows[kBatch][2];
#pragma unroll
      for (int item = 0; item < 2 * kBatch; ++item) {
        const int step = first + item / 2 * kTeams, row = column(step, item % 2);
        rows[item / 2][item % 2] = read_factor(Ht, row, step < kSteps && row < n_columns_);
      }
#pragma unroll
      for (int item = 0; item < kBatch; ++item) {
        const int step = first + item * kTeams;
        if (step >= kSteps) break;
        const TransposedTile tiles[2] = {TransposedTile::of(SplitTile::of(rows[item][0])),
                                         TransposedTile::of(SplitTile::of(rows[item][1]))};
#pragma unroll
        for (int n = 0; n < 2; ++n) {
          h_operand(step, n) = half_operand(n, tiles[0], tiles[1]);
          add_product(gram, tiles[n], tiles[n]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) shared_.products[i][warp()][lane_index()] = gram[i];
    __syncthreads();
    if (warp() < 2)
      shared_.weights.set(TransposedTile::column(warp(), g()), t(),
                          sum_of(shared_.products[warp()], kWarps), update_.l2);
    __syncthreads();
  }

  // Takes the block's rows, and returns this thread's part of their violations.
  __device__ double improve(const float* W, float* swept) {
    const uint32_t stride = gridDim.x * kBlockRows;
    float violation = 0;
    int phase = 0;
    for (uint32_t first = blockIdx.x * kBlockRows; first < update_.rows;
         first += stride, phase ^= 1) {
      const uint32_t row = first + team() * kTeamRows + g();
      const bool exists = row < update_.rows;
      WarpTile w = read_factor(W, row, exists);
      SplitTile x[kSteps];
      shared_.arrived[warp()].wait(phase);
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
        x[step] = SplitTile::of(*(const WarpTile*)(stage() + g() * kPitch + 16 * step + 4 * t()));
      __syncwarp();
      if (first + stride < update_.rows) copy_rows(first + stride);
      if constexpr (!kAligned) prefetch_rows(int64_t(first) + 2 * stride);
      if (row + stride < update_.rows) prefetch(W + int64_t(row + stride) * update_.pitch);

      const float own_violation = shared_.weights.sweep(w, times_h(x, phase), update_);
      if (exists && place() == 0 && 4 * t() < update_.pitch) {
        *(WarpTile*)(swept + int64_t(row) * update_.pitch + 4 * t()) = w;
        violation += own_violation;
      }
      const auto right = TransposedTile::of(SplitTile::of(exists ? w : WarpTile{}));
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
        add_product(sums_[step], TransposedTile::of(x[step]), right);
      add_product(sums_[kSteps], right, right);
    }
    return violation;
  }

  // Writes X^T W, and below it W^T W. The teams add up their sums in their stages, half at a time.
  __device__ void write_sums(float* sums) const {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      __syncthreads();
#pragma unroll
      for (int step = 0; step <= kSteps; ++step)
        ((WarpTile*)stage())[step * kWarpSize + lane_index()] = sums_[step][i];
      __syncthreads();
      for (int step = team(); step < kSteps + (place() == 0); step += kTeams) {
        WarpTile total{};
        for (int other = place(); other < kWarps; other += kTeamWarps)
          add(total, ((const WarpTile*)stage(other))[step * kWarpSize + lane_index()]);
        const bool is_gram = step == kSteps;
        const int row = is_gram ? n_columns_ + column(0, i) : column(step, i);
        if (row < n_columns_ + is_gram * update_.pitch && 4 * t() < update_.pitch)
          *(WarpTile*)(sums + row * update_.pitch + 4 * t()) = total;
      }
    }
  }

 private:
  static constexpr int kTeams = kWarps / kTeamWarps, kBlockRows = kTeams * kTeamRows;
  static constexpr int kCopiers = kAligned ? kProducerLanes : kWarpSize;
  // The padding of a stage's rows keeps a warp's reads in different banks.
  static constexpr int kColumns = 16 * kSteps, kPitch = kColumns + 16;

  struct SharedStorage {
    WarpTile products[2][kWarps][kWarpSize];
    SweepWeights weights;
    Barrier arrived[kWarps];
  };

  __device__ static int warp() { return threadIdx.x / kWarpSize; }
  __device__ static int g() { return lane_index() / 4; }
  __device__ static int t() { return threadIdx.x % 4; }
  __device__ static int team() { return warp() / kTeamWarps; }
  __device__ static int place() { return warp() % kTeamWarps; }

  // The column of X that this lane has in half i of a transposed tile.
  __device__ int column(int step, int i) const {
    return place() * kColumns + 16 * step + TransposedTile::column(i, g());
  }

  // Dynamic shared memory has a stage for each warp's part of its rows, and then H.
  __device__ static float* stage(int of_warp = warp()) {
    return (float*)dynamic_shared() + of_warp * kTeamRows * kPitch;
  }

  __device__ HalfOperand& h_operand(int step, int n) const {
    HalfOperand* own = (HalfOperand*)stage(kWarps) + place() * 2 * kSteps * kWarpSize;
    return own[(2 * step + n) * kWarpSize + lane_index()];
  }

  __device__ WarpTile read_factor(const float* factor, int64_t row, bool exists) const {
    return load_vector<4, true>(factor + row * update_.pitch + 4 * t(), 1,
                                exists && 4 * t() < update_.pitch);
  }

  // Where X has no values, the stage keeps zeros or earlier rows, which then meet zeros.
  __device__ void copy_rows(uint32_t block_row) const {
    const uint32_t first = block_row + team() * kTeamRows;
    const int rows = first < update_.rows ? min(uint32_t(kTeamRows), update_.rows - first) : 0;
    const int columns = min(kColumns, n_columns_ - place() * kColumns);
    const float* from = X_ + uint64_t(first) * uint32_t(n_columns_) + place() * kColumns;
    Barrier& barrier = shared_.arrived[warp()];
    if (lane_index() >= kCopiers) return;
    if constexpr (kAligned) {
      const int bytes = 4 * max(columns, 0);
#pragma unroll 1
      for (int row = 0; row < rows && bytes > 0; ++row, from += n_columns_)
        barrier.copy<kCopiers>(stage() + row * kPitch, from, bytes);
      barrier.arrive_after_copies(rows * bytes);
    } else {
#pragma unroll 2
      for (int row = 0; row < kTeamRows; ++row, from += n_columns_)
#pragma unroll
        for (int at = lane_index(); at < lane_index() + kColumns; at += kWarpSize)
          barrier.copy_word(stage() + row * kPitch + at, from + at, row < rows && at < columns);
      barrier.arrive_after_vec8s();
    }
  }

  // Copies of single words hold up the warp while they wait for memory, but not if it is in L2.
  __device__ void prefetch_rows(int64_t first) const {
    const int values = max(min(int64_t(kBlockRows), update_.rows - first), int64_t(0)) * n_columns_;
#pragma unroll 1
    for (int at = 32 * threadIdx.x; at < values; at += 32 * kThreads)
      prefetch(X_ + first * n_columns_ + at);
  }

  __device__ static WarpTile sum_of(const WarpTile (*parts)[kWarpSize], int count) {
    WarpTile total{};
#pragma unroll
    for (int part = 0; part < count; ++part) add(total, parts[part][lane_index()]);
    return total;
  }

  // The team's rows of X H^T. Its warps' parts alternate between two buffers, so one barrier does.
  __device__ WarpTile times_h(const SplitTile (&x)[kSteps], int phase) const {
    WarpTile totals[2] = {};
    const HalfOperand* h = &h_operand(0, 0);
#pragma unroll
    for (int item = 0; item < 2 * kSteps; ++item)
      add_product(totals, x[item / 2], item % 2, h[item * kWarpSize]);
    add(totals[kHigh], totals[kLow]);
    if (kTeamWarps == 1) return totals[kHigh];
    shared_.products[phase][warp()][lane_index()] = totals[kHigh];
    __syncthreads();
    return sum_of(shared_.products[phase] + warp() - place(), kTeamWarps);
  }

  const float* const X_;
  const int n_columns_;
  const Update& update_;
  SharedStorage& shared_ = block_shared<SharedStorage>();
  WarpTile sums_[kSteps + 1][2] = {};
};

// `partials` gets each block's sums, for split_k.cu to add up, and `violations` each block's sum of
// the projected gradient's magnitudes.
template <int kSteps, int kTeamWarps, bool kAligned>
__global__ void __launch_bounds__(kThreads, kSteps <= 4 ? 2 : 1)
    one_read(const float* W, const float* Ht, float* swept, double* violations, const float* X,
             float* partials, int n_columns, Update update) {
  OneRead<kSteps, kTeamWarps, kAligned> block(X, n_columns, update);
  block.load_h(Ht);
  const double violation = reduce_block(block.improve(W, swept), Sum{});
  if (threadIdx.x == 0) violations[blockIdx.x] = violation;
  block.write_sums(partials + int64_t(blockIdx.x) * (n_columns + update.pitch) * update.pitch);
}
