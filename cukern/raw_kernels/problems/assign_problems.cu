// Exact labels for the rows of many problems. A block takes some rows of one, and a thread kRows.
//
// Rows of at most kDepth features are screened by float32 multiply-adds, in a frame with the first
// center at the origin and all within a distance of 1. A row x scores |c|^2 / 2 - x . c for a
// center c. With u = 2^-24 and d features, rounding the operands and the sum moves that by at most
// (d + 3) u (1/2 + |x|). A row whose best two scores are further apart than four such errors, and
// than float64 distances can be off, is certain. The others, and all if kDepth is 0, are measured
// against every center in float64.
#include "problems/problems.cuh"

constexpr int kThreads = 128;
// Scores are compared a group at a time, and only the best group's one by one.
constexpr int kGroup = 8;

// The two least scores so far, and whose the least is.
struct Ranking {
  float best = float(infinity()), second = float(infinity());
  int index = 0;

  __device__ void offer(float score, int other) {
    index = score < best ? other : index;
    second = fminf(second, fmaxf(best, score));
    best = fminf(best, score);
  }
};

template <int kDepth>
struct Screen {
  static constexpr int kTile = kDepth < 16 ? 512 : 8192 / kDepth;
  struct Stage {
    alignas(16) float centers[kTile][kDepth];
    alignas(16) float halves[kTile];  // Of their squared lengths. Infinite past the last center.
  };

  const Centers& centers;
  double zoom;

  // Centers that are too close for their squared distances to be told apart get a zoom of 0.
  __device__ explicit Screen(const Centers& centers) : centers(centers), zoom(1) {
    double furthest = 0;
    for (int center = threadIdx.x; center < centers.rows.n_rows; center += kThreads)
      furthest = max(furthest, place(centers.rows, center, [](int, float) {}));
    furthest = reduce_block(furthest, Greatest{});
    zoom = furthest > 0x1p-800 ? 1 / sqrt(furthest) : 0;
  }

  // Calls store(feature, value) for a point in the frame, and returns its squared length there.
  template <class Rows, class Store>
  __device__ double place(const Rows& points, int64_t point, Store store) const {
    const auto x = points.read(point, centers.scale);
    const auto origin = centers.rows.read(0, centers.scale);
    double square = 0;
#pragma unroll
    for (int feature = 0; feature < kDepth; ++feature) {
      const double value = feature < points.n_features ? (x(feature) - origin(feature)) * zoom : 0;
      store(feature, float(value));
      square += value * value;
    }
    return square;
  }

  // Returns the number of groups.
  __device__ int stage(int first) const {
    Stage& stage = block_shared<Stage>();
    const int count = min(centers.rows.n_rows - first, kTile), groups = ceil_div(count, kGroup);
    __syncthreads();
    for (int i = threadIdx.x; i < groups * kGroup; i += kThreads) {
      const double square =
          place(centers.rows, first + min(i, count - 1),
                [&](int feature, float value) { stage.centers[i][feature] = value; });
      stage.halves[i] = i < count ? square / 2 : infinity();
    }
    __syncthreads();
    return groups;
  }

  __device__ static float score(const float (&x)[kDepth], int center) {
    const Stage& stage = block_shared<Stage>();
    float sum = stage.halves[center];
#pragma unroll
    for (int feature = 0; feature < kDepth; ++feature)
      sum = fmaf(-x[feature], stage.centers[center][feature], sum);
    return sum;
  }

  // Gives each row its label, or -1 if that is in doubt.
  template <class Rows, int kRows>
  __device__ void label(const Rows& rows, const int (&own)[kRows], int (&labels)[kRows]) const {
    float x[kRows][kDepth], margins[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const double square =
          place(rows, own[i], [&](int feature, float value) { x[i][feature] = value; });
      const bool is_fit = square < 0x1p100 && !lacks_direction(rows, own[i]);
      const double margin = (kDepth + 8) * (0x1p-23 * (1 + 2 * sqrt(square)) + 0x1p-48 * square);
      margins[i] = is_fit ? margin : infinity();
    }
    Ranking rankings[kRows];
    for (int first = 0; first < centers.rows.n_rows; first += kTile) {
      const int groups = stage(first);
      Ranking of_groups[kRows];
#pragma unroll 1
      for (int group = 0; group < groups; ++group) {
        float least[kRows];
#pragma unroll
        for (int item = 0; item < kGroup * kRows; ++item) {
          const int j = item / kRows, i = item % kRows;
          const float found = score(x[i], group * kGroup + j);
          least[i] = j ? fminf(least[i], found) : found;
        }
#pragma unroll
        for (int i = 0; i < kRows; ++i) of_groups[i].offer(least[i], group);
      }
#pragma unroll
      for (int i = 0; i < kRows; ++i) {
        const int begin = of_groups[i].index * kGroup;
#pragma unroll 2
        for (int j = begin; j < begin + kGroup; ++j) rankings[i].offer(score(x[i], j), first + j);
        rankings[i].second = fminf(rankings[i].second, of_groups[i].second);
      }
    }
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      labels[i] = rankings[i].second - rankings[i].best > margins[i] ? rankings[i].index : -1;
  }
};

// The warp labels its lanes' doubted rows together, one at a time.
template <class Rows>
__device__ inline int settle(const Rows& rows, int row, const Centers& centers, int label) {
  for (uint32_t waiting = __ballot_sync(kWholeWarp, label < 0); waiting; waiting &= waiting - 1) {
    const int client = __ffs(waiting) - 1, clients_row = __shfl_sync(kWholeWarp, row, client);
    Nearest nearest = Nearest::none();
    for (int center = lane_index() / kTeamSize; center < centers.rows.n_rows; center += kTeams)
      nearest.offer(defining_distance(rows, clients_row, centers, center), center);
    nearest.merge_warp<kTeamSize>();
    if (lane_index() == client) label = nearest.center;
  }
  return label;
}

// Labels only the `active` problems, or all if that is null. With `joint`, the labels number the
// centers of all problems, and otherwise each one's own.
template <class Element, int kDepth, int kRows>
__global__ void __launch_bounds__(kThreads, kDepth <= 8 ? 4 : 2)
    assign_problems(DenseRows<Element> rows, DenseRows<double> all_centers, Problems problems,
                    const int* active, bool joint, int* labels) {
  Digits digits{blockIdx.x};
  const int begin = digits.next(ceil_div(problems.n_rows, kThreads * kRows)) * kThreads * kRows;
  const int problem = active ? active[digits.rest] : digits.rest;
  const Centers centers = problems.own(all_centers, problem);
  const auto place = [&](int i) { return begin + i * kThreads + int(threadIdx.x); };

  int own[kRows], found[kRows];
#pragma unroll
  for (int i = 0; i < kRows; ++i)
    own[i] = problems.first_row(problem) + min(place(i), problems.n_rows - 1), found[i] = -1;
  if constexpr (kDepth > 0) Screen<kDepth>(centers).label(rows, own, found);
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    const bool exists = place(i) < problems.n_rows;
    const int label = settle(rows, own[i], centers, exists ? found[i] : 0);
    if (exists) labels[own[i]] = label + (joint ? problem * problems.n_clusters : 0);
  }
}
