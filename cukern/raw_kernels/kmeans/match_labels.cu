// Checks whether two labelings differ only in their numbering. `images` starts as all -1, and
// images[a] gets the label in `second` of the rows that have label a in `first`. images[n_clusters]
// becomes 1 if some label maps to two.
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
