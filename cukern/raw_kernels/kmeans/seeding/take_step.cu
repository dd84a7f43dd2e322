// One step of greedy k-means++ on a pool of candidates. It adds the winner of the step before, and
// then finds the gain of each of the next trials: the potential that it would remove.
//
// A block owns some tiles of rows in both halves, so it needs nothing from the other blocks but the
// gains of the step before. Those are integers, so the order of their atomics does not matter.
#include "kmeans/distance.cuh"
#include "kmeans/panels.cuh"
#include "kmeans/seeding/flags.cuh"
#include "kmeans/seeding/potentials.cuh"

// A warp reads the flags of one trial, so a block has as many warps as there are trials, up to
// this.
constexpr int kMostWarps = 16;
constexpr int kQueueRows = 512;
constexpr int kTilesInFlight = 4;
constexpr int kMostCandidates = 1024;

// A step's trials are the first `n_trials` candidates that are neither used nor rejected. If too
// few are left, the step is not taken, and its winner is kNowhere.
struct Pool {
  Centers candidates;
  const int* rows;
  const double* total;     // The potential when they were drawn.
  const uint8_t* rejects;  // From reject_candidates.cu. Null if there is only one step.
  int n_trials;
  int n_steps;
};

// `waiting` is [2][candidate]: for even and odd steps, the candidates that are left, followed by
// kNowhere. The winners are picked by `deciding_gains`, which may be `gains` themselves.
struct PoolState {
  int* waiting;
  const uint64_t* deciding_gains;
  uint64_t* gains;
  int* winners;  // Their rows.
};

struct Shared {
  int waiting[kMostCandidates];
  // For each warp: some rows that its candidate flags, and that candidate's gain.
  int queues[kMostWarps][kQueueRows];
  int queued[kMostWarps];
  uint64_t gains[kMostWarps];
};

// Returns the winner of the step before, or kNowhere, and lists the candidates left in `waiting`.
__device__ inline int decide(int step, const Pool& pool, const PoolState& state, int* waiting) {
  const int size = pool.candidates.rows.n_rows;
  for (int i = threadIdx.x; i < size; i += blockDim.x) waiting[i] = step == 0 ? i : kNowhere;
  const int* before = state.waiting + (step + 1) % 2 * size;
  if (step == 0 || before[pool.n_trials - 1] == kNowhere) return kNowhere;

  Nearest best = Nearest::none();
  for (int i = lane_index(); i < pool.n_trials; i += kWarpSize)
    best.offer(-double(state.deciding_gains[before[i]]), before[i]);
  best.merge_warp<1>();
  if (step == pool.n_steps) return best.center;
  for (int first = pool.n_trials, kept = 0; first < size; first += blockDim.x) {
    const int candidate = first + threadIdx.x < size ? before[first + threadIdx.x] : kNowhere;
    const bool stays = candidate != kNowhere && !pool.rejects[best.center * size + candidate];
    const auto [earlier, total] = scan_block(stays);
    if (stays) waiting[kept + earlier] = candidate;
    kept += total;
    if (blockIdx.x > 0 && kept >= pool.n_trials) break;  // Only the first block stores them all.
  }
  return best.center;
}

// Turns one candidate's flags in the block's tiles into rows, a queue at a time. A warp does this.
class FlagReader {
 public:
  // With no candidate, there are no rows.
  __device__ FlagReader(const Flags& flags, int candidate)
      : flags_(flags),
        candidate_(candidate),
        next_tile_(candidate < 0 ? flags.tiles : blockIdx.x / flags.sharers),
        step_(gridDim.x / flags.sharers) {}

  // Returns the number of rows. It is kQueueRows if there may be more.
  __device__ int fill(int* queue) {
    int queued = 0;
    for (;; load()) {
      int own = 0;
#pragma unroll
      for (const uint32_t word : words_) own += __popc(word);
      if (__ballot_sync(kWholeWarp, own)) {
        const auto [earlier, total] = scan_warp(own);
        append(queue, queued + earlier);
        if ((queued += total) >= kQueueRows) return kQueueRows;
      }
      if (next_tile_ >= flags_.tiles) return queued;
    }
  }

 private:
  __device__ void load() {
#pragma unroll
    for (uint32_t& word : words_) word = flags_.read(candidate_, next_tile_), next_tile_ += step_;
  }

  // The flags that do not fit stay in their words.
  __device__ void append(int* queue, int slot) {
#pragma unroll
    for (int i = 0; i < kTilesInFlight; ++i)
      for (; words_[i] && slot < kQueueRows; words_[i] &= words_[i] - 1)
        queue[slot++] = flags_.row_of(next_tile_ - (kTilesInFlight - i) * step_,
                                      32 * lane_index() + __ffs(words_[i]) - 1);
  }

  const Flags& flags_;
  const int candidate_;
  int next_tile_;
  const int step_;
  uint32_t words_[kTilesInFlight] = {};
};

// For candidate(0) to candidate(count - 1), at most one for each warp, calls lower(row, before,
// distance) for each of the block's rows that one brings closer. Shared::gains gets each one's sum
// of the results. All the warps measure the rows of all the candidates, because some flag far more
// rows than others.
template <class Rows, class Candidate, class Lower>
__device__ inline void for_closer_rows(const Rows& rows, const Centers& centers,
                                       Candidate candidate, int count, const Flags& flags,
                                       const double* closest, Lower lower) {
  Shared& shared = block_shared<Shared>();
  const int warp = threadIdx.x / kWarpSize, warps = blockDim.x / kWarpSize;
  const int lanes = rows.n_features <= kTeamSize ? 1 : kTeamSize, warp_rows = kWarpSize / lanes;
  FlagReader reader(flags, warp < count ? candidate(warp) : kNowhere);
  if (lane_index() == 0) shared.gains[warp] = 0;
  for (bool has_more = true; has_more;) {
    const int own_count = reader.fill(shared.queues[warp]);
    if (lane_index() == 0) shared.queued[warp] = own_count;
    __syncthreads();
    has_more = false;
    // The warps take turns at the queues, so that short ones fall to different warps.
    for (int i = 0, turn = warp; i < count; ++i) {
      const int queued = shared.queued[i];
      has_more |= queued == kQueueRows;
      uint64_t gain = 0;
      for (; turn * warp_rows < queued; turn += warps) {
        const int slot = turn * warp_rows + lane_index() / lanes;
        const uint32_t row = slot < queued ? shared.queues[i][slot] : flags.n_rows;
        if (row >= flags.n_rows) continue;
        prefetch_row(rows, row);
        const double before = lane_index() % lanes == 0 ? closest[row] : 0;
        const double distance = lanes == 1 ? short_distance(rows, row, centers, candidate(i))
                                           : squared_distance(rows, row, centers, candidate(i));
        if (distance < before) gain += lower(row, before, distance);
      }
      turn -= ceil_div(queued, warp_rows);
      if (!__ballot_sync(kWholeWarp, gain != 0)) continue;
      gain = reduce_lanes(gain, Sum{});
      if (lane_index() == 0) atomicAdd(shared.gains + i, gain);
    }
    __syncthreads();
  }
}

// Steps count from 0, and step `n_steps` only adds the last winner. `gains` must start as zeros.
template <class Rows>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 2)
    take_step(int step, Rows rows, Weights weights, double* closest, Flags flags, Pool pool,
              PoolState state) {
  Shared& shared = block_shared<Shared>();
  int* waiting = shared.waiting;
  const int warp = threadIdx.x / kWarpSize, warps = blockDim.x / kWarpSize;
  const int size = pool.candidates.rows.n_rows;
  // A power of two under which the gains fit 62 bits.
  const double unit =
      0x1p60 / __longlong_as_double(__double_as_longlong(max(*pool.total, 0x1p-900)) >> 52 << 52);
  const int winner = decide(step, pool, state, waiting);
  const auto keep = [&](int row, double, double distance) { return closest[row] = distance, 0; };
  if (winner != kNowhere)
    for_closer_rows(rows, pool.candidates, [&](int) { return winner; }, 1, flags, closest, keep);
  __syncthreads();
  if (blockIdx.x == 0) {
    for (int i = threadIdx.x; i < size; i += blockDim.x)
      state.waiting[step % 2 * size + i] = waiting[i];
    if (threadIdx.x == 0 && step > 0)
      state.winners[step - 1] = winner == kNowhere ? kNowhere : pool.rows[winner];
  }
  if (step == pool.n_steps || waiting[pool.n_trials - 1] == kNowhere) return;

  const auto weigh = [&](int row, double before, double distance) {
    return uint64_t(weights[row] * (before - distance) * unit);
  };
  for (int first = 0; first < pool.n_trials; first += warps) {
    const int count = min(warps, pool.n_trials - first);
    for_closer_rows(
        rows, pool.candidates, [&](int i) { return waiting[first + i]; }, count, flags, closest,
        weigh);
    if (lane_index() == 0 && warp < count && shared.gains[warp])
      atomicAdd(state.gains + waiting[first + warp], shared.gains[warp]);
  }
}
