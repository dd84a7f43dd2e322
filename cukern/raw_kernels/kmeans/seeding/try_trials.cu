// A step of greedy k-means++: finds the potential that each trial center would leave, then keeps
// the best trial. A block owns a chunk of rows.
#include "kmeans/distance.cuh"
#include "kmeans/panels.cuh"
#include "kmeans/seeding/trials.cuh"

constexpr int kRowsInFlight = 4;

// Calls visit(row, distance, lowered) for the block's rows, with the squared distance to the
// closest center if this trial were added. `flags` is [batch of trials][row], from flag_trials.cu.
// If it is null, every trial may be nearer.
template <class Rows, class Visit>
__device__ inline void with_trial(const Rows& rows, const Centers& trials, int trial,
                                  const uint16_t* flags, const Potentials& potentials,
                                  Visit visit) {
  const int64_t end = potentials.chunk_end(blockIdx.x), batch = trial / kTrialsPerFlag;
  const auto measure = [&](int row) { return squared_distance(rows, row, trials, trial); };
  for (int64_t first = potentials.chunk_begin(blockIdx.x); first < end;
       first += kRowsInFlight * blockDim.x) {
    bool nearer[kRowsInFlight];
    double closest[kRowsInFlight];
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const int64_t row = first + i * blockDim.x + threadIdx.x;
      nearer[i] =
          row < end && (!flags || flags[batch * rows.n_rows + row] >> trial % kTrialsPerFlag & 1);
      closest[i] = row < end ? potentials.closest[row] : 0;
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const int64_t row = first + i * blockDim.x + threadIdx.x;
      const double distance = min(closest[i], measure_in_teams(nearer[i], int(row), measure));
      if (row < end) visit(row, distance, distance < closest[i]);
    }
  }
}

// `trial_potentials` is [trial][chunk]: the potential that the chunk would have with that trial.
template <class Rows>
__global__ void weigh_trials(Rows rows, Centers trials, const uint16_t* flags,
                             Potentials potentials, double* trial_potentials) {
  for (int trial = 0; trial < trials.rows.n_rows; ++trial) {
    double potential = 0;
    with_trial(rows, trials, trial, flags, potentials, [&](int64_t row, double distance, bool) {
      potential += potentials.weights[row] * distance;
    });
    potential = reduce_block(potential, Sum{});
    if (threadIdx.x == 0) trial_potentials[int64_t(trial) * gridDim.x + blockIdx.x] = potential;
  }
}

// Every block finds the same best trial for itself, which saves a launch. `seed` gets its row.
template <class Rows>
__global__ void keep_best_trial(Rows rows, Centers trials, const uint16_t* flags,
                                Potentials potentials, const double* trial_potentials,
                                const int* trial_rows, int* seed) {
  const int warps = blockDim.x / kWarpSize;
  Nearest best = Nearest::none();
  for (int trial = threadIdx.x / kWarpSize; trial < trials.rows.n_rows; trial += warps) {
    double potential = 0;
#pragma unroll 8
    for (int chunk = lane_index(); chunk < gridDim.x; chunk += kWarpSize)
      potential += trial_potentials[int64_t(trial) * gridDim.x + chunk];
    best.offer(reduce_lanes(potential, Sum{}), trial);
  }
  best.merge_block();

  with_trial(rows, trials, best.center, flags, potentials,
             [&](int64_t row, double distance, bool lowered) {
               if (lowered) potentials.closest[row] = distance;
             });
  if (threadIdx.x != 0) return;
  potentials.chunk_sums[blockIdx.x] =
      trial_potentials[int64_t(best.center) * gridDim.x + blockIdx.x];
  if (blockIdx.x == 0) *seed = trial_rows[best.center];
}
