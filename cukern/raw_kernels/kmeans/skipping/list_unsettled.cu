// Widens each row's bounds by the centers' moves, and lists the rows whose label may have changed.
// A block lists neighboring rows together, because the screen reads those fastest.
#include "common/reduce.cuh"
#include "kmeans/skipping/bounds.cuh"

constexpr int kOwned = 4;

struct FirstSlot {
  int value;
};

// `mover_scores` is from score_movers.cu, or null if there are no movers. A row whose own center is
// a mover is always listed, because its score counts that center too.
__global__ void list_unsettled(const int* labels, int n_rows, Bounds bounds, const float* moves,
                               const float* drift, const float* mover_scores, int* unsettled,
                               uint64_t* count) {
  const int first = (blockIdx.x * blockDim.x + threadIdx.x) * kOwned;
  float uppers[kOwned], lowers[kOwned];
#pragma unroll
  for (int i = 0; i < kOwned; ++i) {
    const int row = min(first + i, n_rows - 1), label = labels[row];
    uppers[i] = label < 0 ? float(infinity()) : (bounds.upper[row] + moves[label]) * kRoundedUp;
    lowers[i] = (bounds.lower[row] - *drift) * kRoundedDown;
    if (mover_scores) lowers[i] = fminf(lowers[i], distance_below(2 * mover_scores[row]));
  }
  uint32_t listed = 0;
#pragma unroll
  for (int i = 0; i < kOwned; ++i)
    listed |= uint32_t(first + i < n_rows && !(uppers[i] * kRoundedUp < lowers[i])) << i;

  const auto [before, total] = scan_block(__popc(listed));
  int& first_slot = block_shared<FirstSlot>().value;
  if (threadIdx.x == 0) first_slot = atomicAdd(count, uint64_t(total));
  __syncthreads();
#pragma unroll
  for (int i = 0, slot = first_slot + before; i < kOwned; ++i) {
    if (listed >> i & 1)
      unsettled[slot++] = first + i;
    else if (first + i < n_rows)
      bounds.upper[first + i] = uppers[i], bounds.lower[first + i] = lowers[i];
  }
}
