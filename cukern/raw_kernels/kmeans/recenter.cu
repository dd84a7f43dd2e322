// Moves a frame's origin to the mean of a sample of the rows, which makes rows and centers shortest
// and so the screen's errors least. Values far from the old origin are left out. A block owns 32
// features, and its warps divide the sample.
#include "common/rows.cuh"

constexpr int kWarps = 32;

struct PartialSums {
  double of_warp[kWarps][kWarpSize];
};

// `limit` is in scaled units.
template <class Element>
__global__ void __launch_bounds__(kWarps* kWarpSize)
    recenter(DenseRows<Element> rows, int count, const double* origin, double scale, double limit,
             double* new_origin) {
  constexpr uint32_t kGoldenRatio = 0x9e3779b9;  // Its multiples spread evenly.
  const int warp = threadIdx.x / kWarpSize, own = blockIdx.x * kWarpSize + lane_index();
  const int feature = min(own, rows.n_features - 1);
  const double old = origin[feature] * scale;
  double sum = 0;
#pragma unroll 8
  for (int i = warp; i < count; i += kWarps) {
    const int row = uint64_t(i * kGoldenRatio) * rows.n_rows >> 32;
    const double offset = rows.read(row, scale)(feature) - old;
    sum += fabs(offset) <= limit ? offset : 0;
  }
  auto& sums = block_shared<PartialSums>().of_warp;
  sums[warp][lane_index()] = sum;
  __syncthreads();
  if (warp > 0 || own != feature) return;
  for (int other = 1; other < kWarps; ++other) sum += sums[other][lane_index()];
  new_origin[feature] = (old + sum / count) / scale;
}
