// Exact labels for the rows of many problems. A block takes `block_rows` rows of one.
//
// They are screened unless kVec8s is 0. Those left undecided are measured in float64, against the
// centers that the screen could not rule out.
#include "common/vectors.cuh"
#include "kmeans/batched/problems.cuh"
#include "kmeans/batched/split_screen.cuh"

// The warp labels its lanes' undecided rows together, one at a time.
template <class Rows>
__device__ inline int recheck(const Rows& rows, int row, const Centers& centers, Ranking ranking) {
  int label = ranking.center;
  for (uint32_t waiting = __ballot_sync(kWholeWarp, label < 0); waiting; waiting &= waiting - 1) {
    const int client = __ffs(waiting) - 1, clients_row = __shfl_sync(kWholeWarp, row, client);
    Nearest nearest = Nearest::none();
    for (uint32_t cells = __shfl_sync(kWholeWarp, ranking.cells, client); cells; cells &= cells - 1)
      Cell::visit(__ffs(cells) - 1, centers.rows.n_rows, lane_index() / kTeamSize, kTeams,
                  [&](int center) {
                    nearest.offer(defining_distance(rows, clients_row, centers, center), center);
                  });
    nearest.merge_warp<kTeamSize>();
    if (lane_index() == client) label = nearest.center;
  }
  return label;
}

// Labels only the `active` problems, or all if that is null. With `joint`, the labels number the
// centers of all problems, and otherwise each one's own.
//
// The rows' rankings follow the screen's `capacity` centers in dynamic shared memory.
template <class Element, int kVec8s>
__global__ void __launch_bounds__(kWarpgroupSize, kVec8s < 2 ? 6 : 4)
    assign_problems(DenseRows<Element> rows, DenseRows<double> all_centers, Problems problems,
                    const int* active, bool joint, int block_rows, int capacity, int* labels) {
  Digits digits{blockIdx.x};
  const int begin = digits.next(ceil_div(problems.n_rows, block_rows)) * block_rows;
  const int problem = active ? active[digits.rest] : digits.rest;
  const int first_row = problems.first_row(problem) + begin;
  const int count = min(block_rows, problems.n_rows - begin);
  const Centers centers = problems.own(all_centers, problem);

  Ranking* rankings = (Ranking*)((Vec8<Half>*)dynamic_shared() + (2 * kVec8s + 1) * capacity);
  if constexpr (kVec8s > 0) {
    SplitScreen<kVec8s> screen(centers, capacity);
    for (int first = 0; first < problems.n_clusters; first += capacity) {
      screen.stage(first);
      for (int slab = 0; slab < count; slab += kSlabRows) {
        // The threads ask for a line each of the next slab.
        const int ahead =
            (slab + kSlabRows) * rows.n_features + threadIdx.x * 128 / sizeof(Element);
        if (ahead < min(slab + 2 * kSlabRows, count) * rows.n_features)
          prefetch(rows.read(first_row, 1).values + ahead);
        screen.rank(rows, first_row + slab, count - slab, rankings + slab);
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
