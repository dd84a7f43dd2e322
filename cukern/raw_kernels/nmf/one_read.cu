// A HALS sweep over W, and the sums that the sweep over H then needs, in one read of a dense
// float32 X. A row of W depends only on its own row of X. So a team of warps takes eight rows,
// multiplies them by H^T, sweeps those rows of W, and adds their share of X^T W while they are
// still in registers. Meanwhile its next eight rows are copied to shared memory.
//
// H stays in shared memory and X^T W in registers, which limits the features and the rank. Each
// warp of a team takes kSteps tiles of 16 columns. All of them make the team's sweep, which takes
// less time than to pass its result around.
//
// All of X has one scale, so no row or column of it may be much dimmer than the rest.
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

  // A component's gradient starts with the old values of W, from that component on. This adds the
  // terms of one quad of those.
  __device__ void add_old_values(WarpTile& gradient, const WarpTile& w, int quad) const {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      add(gradient, of_old[4 * quad + i][lane_index() % 4],
          __shfl_sync(kWholeWarp, w.values[i], quad, 4));
  }

  // Sweeps a tile of W. The gradient gains the new values as the sweep reaches them. Returns the
  // lane's sum of the projected gradient's magnitudes.
  __device__ float sweep(WarpTile& w, WarpTile gradient, const Update& update) const {
    const int quad = lane_index() % 4;
    const float floor = update.floor;
    const WarpTile rate = rates[quad];
    const auto stepped = [&](const WarpTile& slopes, int i) {
      const float result = w.values[i] - slopes.values[i] * rate.values[i];
      return result < floor ? floor : result;  // Unlike max(), this keeps the NaN of an overflow.
    };
#pragma unroll
    for (int owner = 0; owner < 4; ++owner) {
      if (4 * owner >= update.rank) break;
      // The owner sweeps its quad on a copy, so that no step waits for a shuffle.
      WarpTile own = gradient;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const WarpTile weights = of_new[4 * owner + i][quad];
        const float value = stepped(own, i);
        add(own, weights, value);
        add(gradient, weights, __shfl_sync(kWholeWarp, value, owner, 4));
      }
    }
    float violation = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const bool exists = 4 * quad + i < update.rank;
      const float slope = gradient.values[i];
      violation += exists ? max(-slope, w.values[i] > floor ? slope : 0.f) : 0;
      w.values[i] = exists ? stepped(gradient, i) : 0;
    }
    return violation;
  }
};

template <int kSteps, int kTeamWarps, bool kAligned>
class OneRead {
 public:
  __device__ OneRead(const float* X, int n_columns, float greatest, const Update& update)
      : X_(X), n_columns_(n_columns), x_scale_(Scale::of(greatest)), update_(update) {
    if (threadIdx.x < kTeams) shared_.arrived[threadIdx.x].initialize(kTeamWarps * kCopiers);
    for (int item = lane_index(); item < kWarpVectors; item += kWarpSize)
      scratch(warp())[item] = {};
    if (place() == 0) gram_of_w(0) = gram_of_w(1) = {};
    fence_async_proxy();
    __syncthreads();
    copy_rows(blockIdx.x * kBlockRows);
  }

  // Copies H^T to shared memory, and finds its Gram matrix.
  __device__ void load_h(const float* Ht) {
    WarpTile gram[2] = {};
#pragma unroll 1
    for (int batch = team(); batch < kBatches; batch += kTeams) {
      WarpTile rows[2 * kBatch];
#pragma unroll
      for (int item = 0; item < 2 * kBatch; ++item)
        rows[item] = read_factor(Ht, column(batch * kBatch + item / 2, item % 2), n_columns_);
      const ColumnScales scales(rows, 2 * kBatch);
      const float undo_left[2] = {scales.undo_left(0), scales.undo_left(1)};
      if (g() == 0) shared_.undo_h[place()][batch][t()] = scales.undo_right(x_scale_.undo_left());
#pragma unroll
      for (int step = 0; step < kBatch; ++step) {
        const TransposedTile tiles[2] = {scales.transposed(rows[2 * step]),
                                         scales.transposed(rows[2 * step + 1])};
#pragma unroll
        for (int n = 0; n < 2; ++n) {
          h_operand(batch * kBatch + step, n) = half_operand(n, tiles[0], tiles[1]);
          add_product(gram, tiles[n], tiles[n], undo_left, scales.undo_right());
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
    const uint32_t own_row = team() * kTeamRows + g();
    WarpTile w = read_factor(W, blockIdx.x * kBlockRows + own_row, update_.rows);
    for (uint32_t first = blockIdx.x * kBlockRows; first < update_.rows;
         first += stride, phase ^= 1) {
      const uint32_t row = first + own_row;
      const bool exists = row < update_.rows;
      SplitTile x[kSteps];
      shared_.arrived[team()].wait(phase);
      WarpTile part{};
      add(part, read_and_multiply(x), -1);
      for (int quad = place(); quad < 4; quad += kTeamWarps)
        shared_.weights.add_old_values(part, w, quad);
      WarpTile gradient = team_sum(part, phase);
      if (first + stride < update_.rows) copy_rows(first + stride);
      if constexpr (!kAligned) prefetch_rows(int64_t(first) + 2 * stride);
      if (row + stride < update_.rows) prefetch(W + int64_t(row + stride) * update_.pitch);

      add(gradient, {1, 1, 1, 1}, update_.l1);
      const float own_violation = shared_.weights.sweep(w, gradient, update_);
      if (exists && place() == 0 && 4 * t() < update_.pitch) {
        *(WarpTile*)(swept + int64_t(row) * update_.pitch + 4 * t()) = w;
        violation += own_violation;
      }
      if (!exists) w = {};
      const ColumnScales scales(&w, 1);
      const auto right = scales.transposed(w);
      if (place() == 0) add_to_gram(right, scales);
      const WarpTile undo = scales.undo_right(x_scale_.undo_left());
      w = read_factor(W, row + stride, update_.rows);
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
        add_product(sums_[step], TransposedTile::of(x[step]), right, {1, 1}, undo);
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
        scratch(warp())[step * kWarpSize + lane_index()] =
            step < kSteps ? sums_[step][i] : gram_of_w(i);
      __syncthreads();
      for (int step = team(); step < kSteps + (place() == 0); step += kTeams) {
        WarpTile total{};
        for (int other = place(); other < kWarps; other += kTeamWarps)
          add(total, scratch(other)[step * kWarpSize + lane_index()]);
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
  static constexpr int kColumns = 16 * kSteps, kPitch = kTeamWarps * kColumns + 16;
  // A batch of steps shares H's scales, and is added to its total with rounding.
  static constexpr int kBatch = 4, kBatches = kSteps / kBatch;
  static constexpr int kWarpVectors = (kSteps + 1) * kWarpSize;

  struct SharedStorage {
    WarpTile products[2][kWarps][kWarpSize];
    WarpTile grams_of_w[kTeams][2][kWarpSize];
    WarpTile undo_h[kTeamWarps][kBatches][4];
    SweepWeights weights;
    Barrier arrived[kTeams];
  };

  __device__ int warp() const { return warp_; }
  __device__ static int g() { return lane_index() / 4; }
  __device__ static int t() { return threadIdx.x % 4; }
  __device__ int team() const { return warp() / kTeamWarps; }
  __device__ int place() const { return warp() % kTeamWarps; }

  // The column of X that this lane has in half i of a transposed tile.
  __device__ int column(int step, int i) const {
    return place() * kColumns + 16 * step + TransposedTile::column(i, g());
  }

  // Dynamic shared memory has some scratch for each warp, and then H.
  __device__ static WarpTile* scratch(int of_warp) {
    return (WarpTile*)dynamic_shared() + of_warp * kWarpVectors;
  }

  // A team's rows arrive in the scratch of its warps.
  __device__ float* stage() const { return (float*)scratch(warp() - place()); }

  __device__ HalfOperand& h_operand(int step, int n) const {
    HalfOperand* own = (HalfOperand*)scratch(kWarps) + place() * 2 * kSteps * kWarpSize;
    return own[(2 * step + n) * kWarpSize + lane_index()];
  }

  // Half i of a team's W^T W. Its first warp keeps that here, since the registers are full.
  __device__ WarpTile& gram_of_w(int i) const {
    return shared_.grams_of_w[team()][i][lane_index()];
  }

  __device__ void add_to_gram(const TransposedTile& w, const ColumnScales& scales) const {
    WarpTile gram[2] = {gram_of_w(0), gram_of_w(1)};
    add_product(gram, w, w, {scales.undo_left(0), scales.undo_left(1)}, scales.undo_right());
    gram_of_w(0) = gram[0], gram_of_w(1) = gram[1];
  }

  __device__ WarpTile read_factor(const float* factor, uint32_t row, uint32_t n_rows) const {
    return load_vector<4, true>(factor + int64_t(row) * update_.pitch + 4 * t(), 1,
                                row < n_rows && 4 * t() < update_.pitch);
  }

  // Each warp copies whole rows. Where X has no values, the stage keeps zeros or earlier rows,
  // which then meet zeros.
  __device__ void copy_rows(uint32_t block_row) const {
    const uint32_t first = block_row + team() * kTeamRows;
    Barrier& barrier = shared_.arrived[team()];
    if (lane_index() >= kCopiers) return;
    int bytes = 0;
#pragma unroll 1
    for (int row = place(); row < kTeamRows && first + row < update_.rows; row += kTeamWarps) {
      const float* from = X_ + uint64_t(first + row) * uint32_t(n_columns_);
      float* to = stage() + row * kPitch;
      if constexpr (kAligned) {
        barrier.copy<kCopiers>(to, from, 4 * n_columns_);
        bytes += 4 * n_columns_;
      } else {
#pragma unroll
        for (int at = 0; at < kTeamWarps * kColumns; at += kWarpSize)
          barrier.copy_word(to + lane_index() + at, from + lane_index() + at,
                            lane_index() + at < n_columns_);
      }
    }
    if constexpr (kAligned)
      barrier.arrive_after_copies(bytes);
    else
      barrier.arrive_after_vec8s();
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

  // Reads the warp's tiles of X from the stage, and returns their part of X H^T.
  __device__ WarpTile read_and_multiply(SplitTile (&x)[kSteps]) const {
    const float factor = x_scale_.factor();
    const WarpTile* staged = (const WarpTile*)(stage() + g() * kPitch + place() * kColumns) + t();
    const HalfOperand* h = &h_operand(0, 0);
    WarpTile total{};
#pragma unroll
    for (int first = 0; first < kSteps; first += kBatch) {
#pragma unroll
      for (int step = first; step < first + kBatch; ++step)
        x[step] = SplitTile::of(staged[4 * step], {factor, factor, factor, factor});
      add_products<kBatch>(
          total, x + first,
          [&](int step, int n) { return h[(2 * (first + step) + n) * kWarpSize]; },
          shared_.undo_h[place()][first / kBatch][t()]);
    }
    return total;
  }

  // Waits for the whole team. The parts alternate between two buffers, so one barrier is enough.
  __device__ WarpTile team_sum(const WarpTile& total, int phase) const {
    if (kTeamWarps == 1) return __syncwarp(), total;
    shared_.products[phase][warp()][lane_index()] = total;
    __syncthreads();
    return sum_of(shared_.products[phase] + warp() - place(), kTeamWarps);
  }

  // The shuffle tells ptxas that this is the same across a warp, which spares registers.
  const uint32_t warp_ = __shfl_sync(kWholeWarp, int(threadIdx.x / kWarpSize), 0) % kWarps;
  const float* const X_;
  const int n_columns_;
  const Scale x_scale_;
  const Update& update_;
  SharedStorage& shared_ = block_shared<SharedStorage>();
  WarpTile sums_[kSteps][2] = {};
};

// `partials` gets each block's sums, for split_k.cu to add up, and `violations` each block's sum of
// the projected gradient's magnitudes. `greatest` is X's greatest value.
template <int kSteps, int kTeamWarps, bool kAligned>
__global__ void __launch_bounds__(kThreads, kSteps <= 4 ? 2 : 1)
    one_read(const float* W, const float* Ht, float* swept, double* violations, const float* X,
             float* partials, int n_columns, float greatest, Update update) {
  OneRead<kSteps, kTeamWarps, kAligned> block(X, n_columns, greatest, update);
  block.load_h(Ht);
  const double violation = reduce_block(block.improve(W, swept), Sum{});
  if (threadIdx.x == 0) violations[blockIdx.x] = violation;
  block.write_sums(partials + int64_t(blockIdx.x) * (n_columns + update.pitch) * update.pitch);
}
