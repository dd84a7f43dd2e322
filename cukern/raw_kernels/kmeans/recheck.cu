// Labels the undecided rows, by their float64 distances to the centers on their shortlists. A warp
// owns a row, and its teams divide the candidates. The rare row with many candidates would delay
// the whole launch, so the whole block works on it.
#include "kmeans/distance.cuh"
#include "kmeans/panels.cuh"
#include "kmeans/undecided.cuh"

constexpr int kWarps = 8;
constexpr int kFewCandidates = 2 * kTeams;

struct Candidates {
  Shortlist lists[4];
  int n_centers;
  int count = 0;

  __device__ Candidates(const UndecidedRows& undecided, int64_t slot, int n_centers)
      : n_centers(n_centers) {
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
      lists[lane] = slot < undecided.capacity
                        ? Shortlist::decode(undecided.shortlists[4 * slot + lane])
                        : Shortlist{0xffff, 0, Shortlist::kAllGroups};
      count += lists[lane].size(n_centers);
    }
  }

  __device__ int operator[](int index) const {
    Shortlist list = lists[0];
    int quad_lane = 0;
#pragma unroll
    for (int lane = 1; lane < 4; ++lane)
      if (index >= list.size(n_centers))
        index -= list.size(n_centers), list = lists[lane], quad_lane = lane;
    return list.candidate(index, quad_lane);
  }

  // The nearest of this warp's candidates, when they are divided among `threads` threads.
  template <class Rows>
  __device__ Nearest nearest(const Rows& rows, int row, const Centers& centers, int threads) const {
    Nearest found = Nearest::none();
    for (int index = threadIdx.x % threads / kTeamSize; index < count;
         index += threads / kTeamSize) {
      const int center = (*this)[index];
      if (center < n_centers) found.offer(defining_distance(rows, row, centers, center), center);
    }
    found.merge_warp<kTeamSize>();
    return found;
  }
};

struct Crowded {
  bool of_warp[kWarps];
};

// If there are more than `spare + per_row * rows` candidates in all, a finer screen is quicker, and
// this kernel labels nothing. `report` gets the number of undecided rows, and whether that
// happened.
template <class Rows>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    recheck(Rows rows, Centers centers, UndecidedRows undecided, int64_t spare, int per_row,
            int* labels, int64_t* report) {
  const int64_t count = undecided.tally[0];
  const bool too_many = int64_t(undecided.tally[1]) > spare + per_row * count;
  if (report && blockIdx.x == 0 && threadIdx.x == 0) report[0] = count, report[1] = too_many;
  if (too_many) return;

  bool* crowded = block_shared<Crowded>().of_warp;
  const int own_warp = threadIdx.x / kWarpSize;
  for (int64_t first = blockIdx.x * kWarps; first < count; first += gridDim.x * kWarps) {
    const int64_t slot = min(first + own_warp, count - 1);
    const int row = undecided.rows[slot];
    const Candidates own(undecided, slot, centers.rows.n_rows);
    if (lane_index() == 0)
      crowded[own_warp] = first + own_warp < count && own.count > kFewCandidates;
    if (first + own_warp < count && own.count <= kFewCandidates) {
      const Nearest nearest = own.nearest(rows, row, centers, kWarpSize);
      if (lane_index() == 0) labels[row] = nearest.center;
    }
    __syncthreads();
    for (int warp = 0; warp < kWarps; ++warp) {
      if (!crowded[warp]) continue;
      const int shared_row = undecided.rows[first + warp];
      Nearest nearest = Candidates(undecided, first + warp, centers.rows.n_rows)
                            .nearest(rows, shared_row, centers, blockDim.x);
      nearest.merge_block();
      if (threadIdx.x == 0) labels[shared_row] = nearest.center;
    }
    __syncthreads();
  }
}
