// Decides the doubted rows in float64. A warp owns a row, and its teams share the candidates.
#include "kmeans/distance.cuh"
#include "kmeans/doubts.cuh"
#include "kmeans/panels.cuh"

// With more than `spare + per_row * rows` candidates in all, a finer screen is quicker, and nothing
// is done. `report` gets the number of doubted rows, and whether they were left.
template <class Rows>
__global__ void settle(Rows rows, Centers centers, Doubts doubts, int64_t spare, int per_row, int* labels, int64_t* report) {
  const int64_t count = doubts.tally[0];
  const bool too_many = int64_t(doubts.tally[1]) > spare + per_row * count;
  if (report && blockIdx.x == 0 && threadIdx.x == 0) report[0] = count, report[1] = too_many;
  if (too_many) return;

  const int n_centers = centers.rows.n_rows;
  for (int64_t slot : grid_stride<kWarpSize>(count)) {
    const int row = doubts.rows[slot];
    Shortlist lists[4];
    int total = 0;
#pragma unroll
    for (int lane = 0; lane < 4; ++lane) {
      lists[lane] = slot < doubts.capacity ? Shortlist::decode(doubts.shortlists[4 * slot + lane])
                                           : Shortlist{0xffff, 0, Shortlist::kAllGroups};
      total += lists[lane].size(n_centers);
    }
    Nearest nearest = Nearest::none();
    for (int index = lane_index() / kTeamSize; index < total; index += kTeams) {
      Shortlist list = lists[0];
      int rest = index, quad_lane = 0;
#pragma unroll
      for (int lane = 1; lane < 4; ++lane)
        if (rest >= list.size(n_centers)) rest -= list.size(n_centers), list = lists[lane], quad_lane = lane;
      const int center = list.candidate(rest, quad_lane);
      if (center < n_centers) nearest.offer(defining_distance(rows, row, centers, center), center);
    }
    nearest.merge_warp<kTeamSize>();
    if (lane_index() == 0) labels[row] = nearest.center;
  }
}
