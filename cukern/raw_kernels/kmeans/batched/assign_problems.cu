// Exact labels for the rows of many problems. A block takes `block_rows` rows of one problem.
//
// Rows are screened first, unless kVec8s is 0. Those left undecided are rechecked in float64,
// against the centers that the screen could not rule out.
#include "common/vectors.cuh"
#include "kmeans/batched/problems.cuh"
#include "kmeans/batched/split_screen.cuh"

// The warp labels its lanes' undecided rows together, one at a time.
template <class Rows>
__device__ inline int recheck(const Rows& rows, int row, const Centers& centers, Ranking ranking) {
  int label = ranking.center;
  for (uint32_t waiting = __ballot_sync(kWholeWarp, label < 0); waiting; waiting &= waiting - 1) {
    const int owner = __ffs(waiting) - 1, owners_row = __shfl_sync(kWholeWarp, row, owner);
    Nearest nearest = Nearest::none();
    for (uint32_t sets = __shfl_sync(kWholeWarp, ranking.sets, owner); sets; sets &= sets - 1)
      CenterSet::visit(
          __ffs(sets) - 1, centers.rows.n_rows, lane_index() / kTeamSize, kTeams, [&](int center) {
            nearest.offer(defining_distance(rows, owners_row, centers, center), center);
          });
    nearest.merge_warp<kTeamSize>();
    if (lane_index() == owner) label = nearest.center;
  }
  return label;
}

// Labels only the `active` problems, or all if that is null. With `joint`, labels are numbered
// across the centers of all problems, and otherwise within each problem.
//
// Dynamic shared memory holds the screen's `capacity` centers, then the rows' rankings.
template <class Element, int kVec8s>
__global__ void __launch_bounds__(kWarpgroupSize, kVec8s < 2 ? 6 : 4)
    assign_problems(DenseRows<Element> rows, DenseRows<double> all_centers, Problems problems,
                    const int* active, bool joint, int block_rows, int capacity, int* labels) {
  Unravel index{blockIdx.x};
  const int begin = index.next(ceil_div(problems.n_rows, block_rows)) * block_rows;
  const int problem = active ? active[index.rest] : index.rest;
  const int first_row = problems.first_row(problem) + begin;
  const int count = min(block_rows, problems.n_rows - begin);
  const Centers centers = problems.own(all_centers, problem);

  Ranking* rankings = (Ranking*)((Vec8<Half>*)dynamic_shared() + (2 * kVec8s + 1) * capacity);
  if constexpr (kVec8s > 0) {
    SplitScreen<kVec8s> screen(centers, capacity);
    for (int first = 0; first < problems.n_clusters; first += capacity) {
      screen.load_centers(first);
      for (int atom = 0; atom < count; atom += kAtomM) {
        // Each thread prefetches one cache line of the next 64 rows.
        const int ahead = (atom + kAtomM) * rows.n_features + threadIdx.x * 128 / sizeof(Element);
        if (ahead < min(atom + 2 * kAtomM, count) * rows.n_features)
          prefetch(rows.read(first_row, 1).values + ahead);
        screen.rank(rows, first_row + atom, count - atom, rankings + atom);
      }
      __syncthreads();
    }
  }
  for (int own = threadIdx.x; own - lane_index() < count; own += blockDim.x) {
    const Ranking screened = own >= count ? Ranking{}
                             : kVec8s > 0 ? rankings[own]
                                          : Ranking::unknown();
    const int label = recheck(rows, first_row + own, centers, screened);
    if (own < count) labels[first_row + own] = label + (joint ? problem * problems.n_clusters : 0);
  }
}
