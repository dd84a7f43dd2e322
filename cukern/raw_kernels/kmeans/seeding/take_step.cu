// One step of greedy k-means++ on a pool of candidates. It adds the winner of the step before, and
// then finds the gain of each of the next trials: the potential that it would remove.
//
// A block owns some tiles of rows in both halves, so it needs nothing from the other blocks but the
// gains of the step before. Those are integers, so the order of their atomics does not matter.
#include "kmeans/distance.cuh"
#include "kmeans/panels.cuh"
#include "kmeans/seeding/flags.cuh"
#include "kmeans/seeding/potentials.cuh"

// A warp takes a trial at a time, so a block has as many warps as there are trials, up to this.
constexpr int kMostWarps = 16;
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

struct Waiting {
  int candidates[kMostCandidates];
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

// The warp calls visit(row, before, distance) for each of the block's rows that the candidate
// brings closer. Only the lanes that are `reading` contribute their words of flags.
template <class Rows, class Visit>
__device__ inline void for_closer_rows(const Rows& rows, const Centers& candidates, int candidate,
                                       const Flags& flags, const double* closest, bool reading,
                                       Visit visit) {
  int* queue = (int*)dynamic_shared() + threadIdx.x / kWarpSize * kFlagTile;
  int queued = 0;
  const auto measure_queue = [&] {
    __syncwarp();
    const int lanes = rows.n_features <= kTeamSize ? 1 : kTeamSize;
    for (int i = lane_index() / lanes; i < queued; i += kWarpSize / lanes) {
      const int row = queue[i];
      const bool leads = lane_index() % lanes == 0;
      const double before = leads ? closest[row] : 0;
      const double distance = lanes == 1 ? short_distance(rows, row, candidates, candidate)
                                         : squared_distance(rows, row, candidates, candidate);
      if (distance < before) visit(row, before, distance);
    }
    __syncwarp();
    queued = 0;
  };
  const auto read = [&](int tile) {
    const bool exists = reading && tile < flags.tiles();
    return exists ? flags.read(candidate, tile * kFlagTile + 32 * lane_index()) : 0;
  };
  uint32_t next = read(blockIdx.x);
  for (int tile = blockIdx.x; tile < flags.tiles(); tile += gridDim.x) {
    uint32_t word = next;
    next = read(tile + gridDim.x);
    if (!__ballot_sync(kWholeWarp, word)) continue;
    const auto [earlier, total] = scan_warp(__popc(word));
    if (queued + total > kFlagTile) measure_queue();
    for (int slot = queued + earlier; word; word &= word - 1)
      queue[slot++] = tile * kFlagTile + 32 * lane_index() + __ffs(word) - 1;
    queued += total;
  }
  measure_queue();
}

// Steps count from 0, and step `n_steps` only adds the last winner. `gains` must start as zeros.
// Dynamic shared memory has a queue of kFlagTile rows for each warp.
template <class Rows>
__global__ void __launch_bounds__(kMostWarps* kWarpSize, 2)
    take_step(int step, Rows rows, Weights weights, double* closest, Flags flags, Pool pool,
              PoolState state) {
  int* waiting = block_shared<Waiting>().candidates;
  const int warp = threadIdx.x / kWarpSize, warps = blockDim.x / kWarpSize;
  const int size = pool.candidates.rows.n_rows;
  // A power of two under which the gains fit 62 bits.
  const double unit =
      0x1p60 / __longlong_as_double(__double_as_longlong(max(*pool.total, 0x1p-900)) >> 52 << 52);
  const int winner = decide(step, pool, state, waiting);
  if (winner != kNowhere)
    for_closer_rows(rows, pool.candidates, winner, flags, closest, lane_index() % warps == warp,
                    [&](int row, double, double distance) { closest[row] = distance; });
  __syncthreads();
  if (blockIdx.x == 0) {
    for (int i = threadIdx.x; i < size; i += blockDim.x)
      state.waiting[step % 2 * size + i] = waiting[i];
    if (threadIdx.x == 0 && step > 0)
      state.winners[step - 1] = winner == kNowhere ? kNowhere : pool.rows[winner];
  }
  if (step == pool.n_steps || waiting[pool.n_trials - 1] == kNowhere) return;

  for (int trial = warp; trial < pool.n_trials; trial += warps) {
    uint64_t gain = 0;
    for_closer_rows(rows, pool.candidates, waiting[trial], flags, closest, true,
                    [&](int row, double before, double distance) {
                      gain += uint64_t(weights[row] * (before - distance) * unit);
                    });
    gain = reduce_lanes(gain, Sum{});
    if (lane_index() == 0 && gain) atomicAdd(state.gains + waiting[trial], gain);
  }
}
