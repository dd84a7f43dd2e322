// Distances as users see them: Euclidean, or 1 - cosine for rows that have factors.
#include "common/float64_tile.cuh"
#include "common/pipeline.cuh"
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
      store_distance(rows, row, square, 1 / centers.scale, distances[pair]);
  }
}

constexpr int kThreads = 256, kTileM = 16 * kThreads / kWarpSize, kTileN = 64, kTileK = 16;
constexpr int kStages = 3;
using Products = Float64Tile<kTileN>;

// The scaled centers less the scaled origin, as [feature][center] with rows `pitch` apart, and
// their squared lengths.
struct ShiftedCenters {
  const double* transposed;
  const double* squares;
  const double* origin;
  int pitch;
};

// From dense rows to every center, as |x|^2 + |c|^2 - 2 x.c on the float64 tensor cores. A block
// owns a tile. Where a squared distance is under `least_share` of |x|^2 + |c|^2, too many digits
// have canceled, and it is measured again by its differences.
template <class Element, class Real>
__global__ void __launch_bounds__(kThreads, 2)
    tile_distances(DenseRows<Element> rows, Centers centers, ShiftedCenters shifted,
                   double least_share, Real* distances) {
  const int n_centers = centers.rows.n_rows, n_features = rows.n_features;
  const uint32_t across = ceil_div(n_centers, kTileN);
  const int first_center = blockIdx.x % across * kTileN;
  const int first_row =
      blockIdx.x / across * kTileM + threadIdx.x / kWarpSize * 16 + lane_index() / 4;
  const int own = threadIdx.x % 4 * 2;

  Pipeline<double> pipeline{&block_shared<PipelineBarriers<>>(), 0, kTileK * Products::kPitch,
                            kStages},
      producer = pipeline;
  if (threadIdx.x == 0) pipeline.barriers->initialize(kThreads, kThreads);
  __syncthreads();
  const auto fill = [&](int begin) {
    if (begin >= n_features) return;
    Barrier& barrier = producer.acquire();
#pragma unroll
    for (int k = threadIdx.x / kWarpSize; k < kTileK; k += kThreads / kWarpSize) {
      const int center = first_center + 2 * lane_index();
      barrier.copy_vec8(producer.data() + k * Products::kPitch + 2 * lane_index(),
                        shifted.transposed + int64_t(begin + k) * shifted.pitch + center,
                        begin + k < n_features && center < n_centers);
    }
    barrier.arrive_after_vec8s();
    producer.advance();
  };

  const DenseReader<Element> x[2] = {rows.read(min(first_row, rows.n_rows - 1), centers.scale),
                                     rows.read(min(first_row + 8, rows.n_rows - 1), centers.scale)};
  // A thread's values of a K tile are [step of 8][row][2].
  const auto feature_of = [&](int begin, int item) {
    return begin + item / 4 * 8 + own + item % 2;
  };
  Element next[kTileK / 2];
  const auto read = [&](int begin) {
#pragma unroll
    for (int item = 0; item < kTileK / 2; ++item)
      next[item] = x[item / 2 % 2].values[min(feature_of(begin, item), n_features - 1)];
  };

  Products products;
  double squares[2] = {};
  fill(0), read(0);
  for (int begin = 0; begin < n_features; begin += kTileK) {
    double values[kTileK / 8][2][2];
#pragma unroll
    for (int item = 0; item < kTileK / 2; ++item) {
      const int feature = feature_of(begin, item), i = item / 2 % 2;
      const double origin = shifted.origin[min(feature, n_features - 1)];
      const double value = fma(origin, -centers.scale, __dmul_rn(widen(next[item]), x[i].factor));
      double& kept = values[item / 4][i][item % 2] = feature < n_features ? value : 0;
      squares[i] = fma(kept, kept, squares[i]);
    }
    fill(begin + kTileK), read(begin + kTileK);
    pipeline.wait();
#pragma unroll
    for (int step = 0; step < kTileK / 8; ++step)
      products.add(values[step], pipeline.data() + step * 8 * Products::kPitch);
    pipeline.release(pipeline.stage);
    pipeline.advance();
  }

  // An item is one of the thread's accumulators, in the order [group of 8 columns][row][2].
  const auto row_of = [&](int item) { return first_row + item / 2 % 2 * 8; };
  const auto center_of = [&](int item) { return first_center + item / 4 * 8 + own + item % 2; };
  const double unit = 1 / centers.scale;
  const auto store = [&](int item, double square) {
    store_distance(rows, row_of(item), square, unit,
                   distances[int64_t(row_of(item)) * n_centers + center_of(item)]);
  };
  for (double& square : squares) square = reduce_lanes<4>(square, Sum{}, kWholeWarp);
  uint32_t canceled = 0;
#pragma unroll
  for (int item = 0; item < kTileN / 2; ++item) {
    if (row_of(item) >= rows.n_rows || center_of(item) >= n_centers) continue;
    const double both = squares[item / 2 % 2] + shifted.squares[center_of(item)];
    const double square = fma(products.acc[item / 4][item / 2 % 2][item % 2], -2.0, both);
    if (square > fma(least_share, both, 0x1p-900))
      store(item, square);
    else
      canceled |= 1u << item;
  }
  for (; __ballot_sync(kWholeWarp, canceled); canceled &= canceled - 1) {
    const int item = __ffs(canceled) - 1;
    const double square = measure_in_teams(
        canceled, row_of(item), center_of(item),
        [&](int row, int center) { return defining_distance(rows, row, centers, center); });
    if (canceled) store(item, square);
  }
}
