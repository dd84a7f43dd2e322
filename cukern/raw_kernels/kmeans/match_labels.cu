// Records in `images` (all -1 at first) the label in `second` that each label in `first` goes with.
// The element after the last cluster's becomes 1 if some label goes with two.
#include "common/base.cuh"

__global__ void match_labels(const int* first, const int* second, int n_rows, int* images,
                             int n_clusters) {
  for (int64_t row : grid_stride(n_rows)) {
    int* image = images + first[row];
    int known = *(volatile int*)image;
    if (known < 0) known = atomicCAS(image, -1, second[row]);
    if (known >= 0 && known != second[row]) images[n_clusters] = 1;
  }
}
