// Distances as users see them: Euclidean, or 1 - cosine for rows that have factors.
#include "common/float64_tile.cuh"
#include "common/pipeline.cuh"
#include "kmeans/distance.cuh"
#include "kmeans/pair_expansion.cuh"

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

constexpr int kThreads = 128, kTileM = 16 * kThreads / kWarpSize, kTileN = 64, kTileK = 16;
constexpr int kStages = 3;

template <bool kInPairs>
__device__ inline auto new_products() {
  if constexpr (kInPairs)
    return PairTile<kTileN>();
  else
    return Float64Tile<kTileN>();
}

// The scaled centers less the scaled origin, as [feature][center] with rows `pitch` apart, and
// their squared lengths.
struct ShiftedCenters {
  const double* transposed;
  const double* squares;
  const double* origin;
  int pitch;
};

// What a tile needs besides, in pairs: the origin, each shifted row's scaled squared length, and
// the output of pair_centers().
struct PairInputs {
  const float* origin;
  const double* row_squares;
  const float* center_lengths;
};

// Gives each center a PairLength, and turns the transposed centers into FloatPairs in place.
__global__ void pair_centers(double* transposed, const double* squares, float* lengths, double unit,
                             int n_centers, int n_features, int pitch) {
  for (const int64_t item : grid_stride(int64_t(n_features) * pitch)) {
    const int center = item % pitch;
    const auto length = PairLength::of(center < n_centers ? squares[center] * unit * unit : 0);
    const double value = center < n_centers ? transposed[item] * unit / length.bound : 0;
    ((FloatPair*)transposed)[item] = FloatPair::of(value);
    if (item < n_centers) ((PairLength*)lengths)[item] = length;
  }
}

// Converts an unscaled squared distance as store_distance does, without a branch. It is false if
// the square is near the ends of float32's range.
__device__ inline bool single_distance(float square, bool is_cosine, float& result) {
  const float inverse = rsqrtf(square), root = square * inverse;
  result = is_cosine ? square / 2 : fmaf(fmaf(-root, root, square), inverse / 2, root);
  return square > 0x1p-90f && square < 0x1p100f;
}

// The same for a scaled one.
__device__ inline bool quick_distance(double square, double unit, bool is_cosine, double& result) {
  result = is_cosine ? square / 2 : sqrt(square) * unit;
  return true;
}

__device__ inline bool quick_distance(double square, double unit, bool is_cosine, float& result) {
  return single_distance(square * (unit * unit), is_cosine, result);
}

// From dense rows to every center, as |x|^2 + |c|^2 - 2 x.c on the float64 tensor cores. A block
// owns a tile. Where a squared distance is under `least_share` of |x|^2 + |c|^2, too many digits
// have canceled, and it is measured again by its differences.
//
// A thread takes four consecutive features of each K tile, two for each step, so the centers'
// features are reordered to match.
//
// With kInPairs, it is all in compensated float32 instead (see pair_expansion.cuh).
template <class Element, class Real, bool kInPairs>
__global__ void __launch_bounds__(kThreads, kInPairs ? 2 : 3)
    tile_distances(DenseRows<Element> rows, Centers centers, ShiftedCenters shifted,
                   PairInputs pairs, double least_share, Real* distances) {
  using Products = decltype(new_products<kInPairs>());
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
      const int place = k / 2 % 2 * 8 + k / 4 * 2 + k % 2;
      barrier.copy_vec8(producer.data() + place * Products::kPitch + 2 * lane_index(),
                        shifted.transposed + int64_t(begin + k) * shifted.pitch + center,
                        begin + k < n_features && center < n_centers);
    }
    barrier.arrive_after_vec8s();
    producer.advance();
  };

  const DenseReader<Element> x[2] = {rows.read(min(first_row, rows.n_rows - 1), centers.scale),
                                     rows.read(min(first_row + 8, rows.n_rows - 1), centers.scale)};
  const bool is_aligned = n_features % 4 == 0 && uint64_t(rows.values) % (4 * sizeof(Element)) == 0;
  const auto read = [&](const auto* row, int begin) {
    const int first = begin + 2 * own;
    return is_aligned ? load_vector<4, true>(row + first, 1, n_features - first)
                      : load_vector<4, false>(row + first, 1, n_features - first);
  };

  Products products;
  double squares[2] = {};
  PairRow pair_rows[2];
  const double unit = 1 / centers.scale;
  if constexpr (kInPairs) {
#pragma unroll
    for (int i = 0; i < 2; ++i)
      pair_rows[i] = {pairs.row_squares[min(first_row + 8 * i, rows.n_rows - 1)] * unit * unit,
                      x[i].factor * unit};
  }
  const auto read_origin = [&](int begin) {
    if constexpr (kInPairs)
      return read(pairs.origin, begin);
    else
      return read(shifted.origin, begin);
  };
  const auto shift = [&](int i, Element value, auto origin) {
    if constexpr (kInPairs) {
      return pair_rows[i].shift(promote(value), origin);
    } else {
      const double moved = fma(origin, -centers.scale, __dmul_rn(widen(value), x[i].factor));
      squares[i] = fma(moved, moved, squares[i]);
      return moved;
    }
  };

  Vector<Element, 4> next[2] = {read(x[0].values, 0), read(x[1].values, 0)};
  fill(0);
  for (int begin = 0; begin < n_features; begin += kTileK) {
    const auto origin = read_origin(begin);
    decltype(shift(0, Element{}, origin.values[0])) values[kTileK / 8][2][2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
#pragma unroll
      for (int k = 0; k < 4; ++k)
        values[k / 2][i][k % 2] = shift(i, next[i].values[k], origin.values[k]);
      next[i] = read(x[i].values, begin + kTileK);
    }
    fill(begin + kTileK);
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
  const auto target = [&](int item) {
    return distances + int64_t(row_of(item)) * n_centers + center_of(item);
  };
  const bool by_twos = n_centers % 2 == 0 && uint64_t(distances) % (2 * sizeof(Real)) == 0;
#pragma unroll
  for (int i = 0; i < 2 * !kInPairs; ++i) {
    squares[i] = reduce_lanes<4>(squares[i], Sum{}, kWholeWarp);
    if (x[i].factor == 0) squares[i] = infinity();  // A row without a direction is measured again.
  }
  const auto measure = [&](int item, Real& result) {
    const int i = item / 2 % 2, center = min(center_of(item), n_centers - 1);
    const auto product = products(item / 4, i, item % 2);
    if constexpr (kInPairs) {
      // A row's factor has only 48 bits, which limits how near a center may be.
      const float least = rows.factors ? 0x1p-25f : 0;
      const PairLength length = ((const PairLength*)pairs.center_lengths)[center];
      return single_distance(pair_rows[i].square(length, product, least_share, least), rows.factors,
                             result);
    } else {
      const double both = squares[i] + shifted.squares[center], square = fma(product, -2.0, both);
      return bool(quick_distance(square, unit, rows.factors, result) &
                  (square > fma(least_share, both, 0x1p-900)));
    }
  };
  uint32_t canceled = 0;
#pragma unroll
  for (int item = 0; item < kTileN / 2; item += 2) {
    const int count = row_of(item) < rows.n_rows ? n_centers - center_of(item) : 0;
    Vector<Real, 2> pair;
#pragma unroll
    for (int j = 0; j < 2; ++j)
      canceled |= uint32_t(!measure(item + j, pair.values[j]) & (j < count)) << (item + j);
    if (by_twos)
      store_vector<true>(target(item), 1, count, pair);
    else
      store_vector<false>(target(item), 1, count, pair);
  }
  for (; __ballot_sync(kWholeWarp, canceled); canceled &= canceled - 1) {
    const int item = __ffs(canceled) - 1;
    const double square = measure_in_teams(
        canceled, row_of(item), center_of(item),
        [&](int row, int center) { return defining_distance(rows, row, centers, center); });
    if (canceled) store_distance(rows, row_of(item), square, unit, *target(item));
  }
}
