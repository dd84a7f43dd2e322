// Labels the undecided rows, by their float64 distances to the centers on their shortlists. A warp
// owns a row, and its teams divide the candidates. The rare row with many candidates would delay
// the whole launch, so the whole block works on it.
#include "kmeans/distance.cuh"
#include "kmeans/panels.cuh"
#include "kmeans/skipping/bounds.cuh"
#include "kmeans/undecided.cuh"

constexpr int kWarps = 8;
constexpr int kFewCandidates = 2 * kTeams;

struct Candidates {
  Shortlist lists[4];
  int n_centers, n_groups;
  int count = 0;

  __device__ Candidates(const UndecidedRows& undecided, int64_t slot, int n_centers)
      : n_centers(n_centers),
        n_groups(slot < undecided.capacity ? undecided.n_groups
                                           : ceil_div(n_centers, kGroupCenters)) {
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
      lists[lane] = slot < undecided.capacity
                        ? Shortlist::decode(undecided.shortlists[4 * slot + lane])
                        : Shortlist{0xffff, 0, Shortlist::kAllGroups};
      count += lists[lane].size(n_groups);
    }
  }

  __device__ int operator[](int index) const {
    Shortlist list = lists[0];
    int quad_lane = 0;
#pragma unroll
    for (int lane = 1; lane < 4; ++lane)
      if (index >= list.size(n_groups))
        index -= list.size(n_groups), list = lists[lane], quad_lane = lane;
    return list.candidate(index, quad_lane);
  }

  // Labels the row. Its candidates are divided among this warp, or the whole block if `is_crowded`.
  template <class Rows>
  __device__ void decide(const Rows& rows, int id, const Centers& centers, bool is_crowded,
                         int* labels, const Bounds& bounds) const {
    const int threads = is_crowded ? blockDim.x : kWarpSize;
    const int row = id < rows.n_rows ? id : id % rows.n_rows;
    prefetch_row(rows, row);
    Nearest own = Nearest::none();
    double second = infinity();
    for (int index = threadIdx.x % threads / kTeamSize; index < count;
         index += threads / kTeamSize) {
      const int center = (*this)[index];
      if (center >= n_centers) continue;
      prefetch_row(centers.rows, center);
      const double distance = defining_distance(rows, row, centers, center);
      second = min(second, max(distance, own.distance));
      own.offer(distance, center);
    }
    Nearest nearest = own;
    nearest.merge_warp<kTeamSize>();
    if (is_crowded) nearest.merge_block();
    if (threadIdx.x % threads == 0) labels[id] = nearest.center;
    if (!bounds.upper) return;
    second = own.center == nearest.center ? second : own.distance;
    second = is_crowded ? reduce_block(second, Min{}) : reduce_lanes(second, Min{});
    if (threadIdx.x % threads != 0) return;
    bounds.upper[id] = distance_above(bounds.in_frame(nearest.distance));
    bounds.lower[id] = fminf(bounds.lower[id], distance_below(bounds.in_frame(second)));
  }
};

struct Crowded {
  bool of_warp[kWarps];
};

// If there are more than `spare + per_row * rows` candidates in all, a finer screen is quicker, and
// this kernel labels nothing. `report` gets the number of undecided rows, whether that
// happened, and the number of unsettled rows.
template <class Rows>
__global__ void __launch_bounds__(kWarps* kWarpSize, 3)
    recheck(Rows rows, Centers centers, UndecidedRows undecided, int64_t spare, int per_row,
            int* labels, Bounds bounds, int64_t* report) {
  const int64_t count = undecided.tally[0];
  const bool too_many = int64_t(undecided.tally[1]) > spare + per_row * count;
  if (report && blockIdx.x == 0 && threadIdx.x == 0)
    report[0] = count, report[1] = too_many, report[2] = undecided.tally[2];
  if (too_many) return;

  bool* crowded = block_shared<Crowded>().of_warp;
  const int own_warp = threadIdx.x / kWarpSize;
  for (int64_t first = blockIdx.x * kWarps; first < count; first += gridDim.x * kWarps) {
    const int64_t slot = min(first + own_warp, count - 1);
    const int id = undecided.rows[slot];
    const Candidates own(undecided, slot, centers.rows.n_rows);
    if (lane_index() == 0)
      crowded[own_warp] = first + own_warp < count && own.count > kFewCandidates;
    if (first + own_warp < count && own.count <= kFewCandidates)
      own.decide(rows, id, centers, false, labels, bounds);
    __syncthreads();
    for (int warp = 0; warp < kWarps; ++warp)
      if (crowded[warp])
        Candidates(undecided, first + warp, centers.rows.n_rows)
            .decide(rows, undecided.rows[first + warp], centers, true, labels, bounds);
    __syncthreads();
  }
}

// Keeps the nearest of the labels that the splits of the centers gave a row. A warp owns a row.
template <class Rows>
__global__ void merge_splits(Rows rows, Centers centers, const int* split_labels, int splits,
                             int* labels) {
  for (int64_t row : grid_stride<kWarpSize>(rows.n_rows)) {
    Nearest nearest = Nearest::none();
    for (int split = lane_index() / kTeamSize; split < splits; split += kTeams) {
      const int center = split_labels[split * rows.n_rows + row];
      nearest.offer(defining_distance(rows, row, centers, center), center);
    }
    nearest.merge_warp<kTeamSize>();
    if (lane_index() == 0) labels[row] = nearest.center;
  }
}
