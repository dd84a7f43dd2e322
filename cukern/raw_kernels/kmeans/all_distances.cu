// Distances as users see them: Euclidean, or 1 - cosine for rows that have factors.
#include "kmeans/distance.cuh"

// From each row to every center, or with `labels` to its own. A team owns a distance.
template <class Rows, class Real>
__global__ void pair_distances(Rows rows, Centers centers, const int* labels, Real* distances) {
  const int64_t width = labels ? 1 : centers.rows.n_rows;
  for (int64_t pair : grid_stride<kTeamSize>(rows.n_rows * width)) {
    const int64_t row = pair / width;
    const double square =
        squared_distance(rows, row, centers, labels ? labels[row] : int(pair % width));
    if (threadIdx.x % kTeamSize == 0)
      store_distance(rows, row, square, centers.scale, distances[pair]);
  }
}

constexpr int kSide = 64, kTileK = 16, kThreadSide = 4, kSpread = kSide / kThreadSide;

struct SharedStorage {
  double rows[kTileK][kSide + 1], centers[kTileK][kSide + 1];
};

template <class Rows>
__device__ inline void load(double (&to)[kTileK][kSide + 1], const Rows& from, int64_t first_row,
                            int first_feature, double scale) {
  const int feature = first_feature + threadIdx.x % kTileK;
  for (int row = threadIdx.x / kTileK; row < kSide; row += blockDim.x / kTileK) {
    const bool inside = first_row + row < from.n_rows && feature < from.n_features;
    to[threadIdx.x % kTileK][row] = inside ? from.read(first_row + row, scale)(feature) : 0;
  }
}

// From dense rows to every center. A block of 256 threads computes 64 x 64 distances, and a thread
// 4 x 4. It sums squared differences, which stay accurate far from the origin, where a matrix
// product would cancel.
template <class Rows, class Real>
__global__ void __launch_bounds__(kSpread* kSpread)
    tile_distances(Rows rows, Centers centers, Real* distances) {
  SharedStorage& shared = block_shared<SharedStorage>();
  const int n_centers = centers.rows.n_rows, across = ceil_div(n_centers, kSide);
  const int own_row = threadIdx.x / kSpread, own_center = threadIdx.x % kSpread;
  for (int64_t tile = blockIdx.x; tile < ceil_div<int64_t>(rows.n_rows, kSide) * across;
       tile += gridDim.x) {
    const int64_t first_row = tile / across * kSide, first_center = tile % across * kSide;
    double squares[kThreadSide][kThreadSide] = {};
    for (int first_feature = 0; first_feature < rows.n_features; first_feature += kTileK) {
      load(shared.rows, rows, first_row, first_feature, centers.scale);
      load(shared.centers, centers.rows, first_center, first_feature, centers.scale);
      __syncthreads();
#pragma unroll 4
      for (int k = 0; k < kTileK; ++k)
#pragma unroll
        for (int i = 0; i < kThreadSide; ++i)
#pragma unroll
          for (int j = 0; j < kThreadSide; ++j) {
            const double difference =
                shared.rows[k][own_row + i * kSpread] - shared.centers[k][own_center + j * kSpread];
            squares[i][j] += difference * difference;
          }
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kThreadSide; ++i)
#pragma unroll
      for (int j = 0; j < kThreadSide; ++j) {
        const int64_t row = first_row + own_row + i * kSpread,
                      center = first_center + own_center + j * kSpread;
        if (row < rows.n_rows && center < n_centers)
          store_distance(rows, row, squares[i][j], centers.scale,
                         distances[row * n_centers + center]);
      }
  }
}
