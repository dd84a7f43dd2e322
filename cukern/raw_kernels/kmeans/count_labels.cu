// Counts the rows that have each label, and copies the labels as 32-bit keys. The last count is of
// the labels that are out of range. A warp makes one atomic addition for each run of equal labels.
#include "common/reduce.cuh"

template <class Label>
__global__ void count_labels(const Label* labels, int n_rows, int n_clusters, int* keys,
                             int* counts) {
  for (const int64_t warp : grid_stride<kWarpSize>(ceil_div(n_rows, kWarpSize))) {
    const int64_t row = warp * kWarpSize + lane_index();
    int key = kNowhere;
    if (row < n_rows)
      keys[row] = key = labels[row] >= 0 && labels[row] < n_clusters ? labels[row] : n_clusters;
    const int before = __shfl_sync(kWholeWarp, key, lane_index() - 1);
    const bool begins = lane_index() == 0 || key != before;
    const uint32_t later = __ballot_sync(kWholeWarp, begins) >> lane_index() >> 1;
    if (begins && key != kNowhere)
      atomicAdd(counts + key, later ? __ffs(later) : kWarpSize - lane_index());
  }
}
