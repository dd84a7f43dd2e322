// Checks whether two labelings differ only in their numbering. `images` starts as all -1, and
// images[a] gets the label in `second` of the rows that have label a in `first`. images[n_clusters]
// becomes 1 if some label maps to two.
#include "common/base.cuh"

// A block remembers the pairs that it has recorded, or all threads would wait on a few addresses.
struct Recorded {
  static constexpr int kSlots = 1024;
  uint64_t pairs[kSlots];
};

__global__ void match_labels(const int* first, const int* second, int n_rows, int* images,
                             int n_clusters) {
  uint64_t* recorded = block_shared<Recorded>().pairs;
  for (int slot = threadIdx.x; slot < Recorded::kSlots; slot += blockDim.x) recorded[slot] = ~0ull;
  const int64_t whole_blocks = ceil_div<int64_t>(n_rows, blockDim.x) * blockDim.x;
  for (int64_t item : grid_stride(whole_blocks)) {
    const int row = min(item, int64_t(n_rows - 1)), label = first[row], image = second[row];
    const uint64_t pair = uint64_t(label) << 32 | uint32_t(image);
    __syncthreads();
    const bool is_recorded = recorded[label % Recorded::kSlots] == pair;
    __syncthreads();
    if (is_recorded) continue;
    atomicExch(recorded + label % Recorded::kSlots, pair);
    int known = *(volatile int*)(images + label);
    if (known < 0) known = atomicCAS(images + label, -1, image);
    if (known >= 0 && known != image) images[n_clusters] = 1;
  }
}
