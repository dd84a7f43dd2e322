// The float64 squared distance from a row to a center, which is what defines a label.
#pragma once
#include "common/reduce.cuh"
#include "common/rows.cuh"
#include "common/vectors.cuh"

// A team of this many lanes computes one distance together.
constexpr int kTeamSize = 8;
constexpr int kTeams = kWarpSize / kTeamSize;

// Distances are measured after multiplying by `scale`, a power of two under which no square
// overflows. `squares` holds the centers' squared lengths, which only sparse rows need.
struct Centers {
  DenseRows<double> rows;
  const double* squares;
  double scale;
};

// With the cosine metric a row's factor is one over its length, and zero for a zero row.
template <class Rows>
__device__ inline bool lacks_direction(const Rows& rows, int64_t row) {
  return row_factor(rows.factors, row) == 0;
}

// A team starts to fetch the rest of a long row, so that it waits for memory only once.
template <class Rows>
__device__ inline void prefetch_row(const Rows&, int64_t) {}

template <class Element>
__device__ inline void prefetch_row(const DenseRows<Element>& rows, int64_t row) {
  constexpr int kLine = 128 / sizeof(Element), kFirstLoads = 8 * kTeamSize;
  const Element* values = rows.read(row, 1).values;
#pragma unroll 1
  for (int at = kFirstLoads + threadIdx.x % kTeamSize * kLine; at < rows.n_features;
       at += kTeamSize * kLine)
    prefetch(values + at);
}

// Gives the same bits for the same values in any storage. A row without a direction is put at
// distance 0 from every center, so that it gets label 0 and never attracts a center.
template <class Rows>
__device__ inline double defining_distance(const Rows& rows, int64_t row, const Centers& centers,
                                           int center) {
  auto x = rows.read(row, centers.scale);
  const auto c = centers.rows.read(center, centers.scale);
  double sum = 0;
#pragma unroll 8
  for (int feature = threadIdx.x % kTeamSize; feature < rows.n_features; feature += kTeamSize) {
    const double difference = x(feature) - c(feature);
    sum = fma(difference, difference, sum);
  }
  sum = reduce_lanes<kTeamSize>(sum, Sum{});
  return lacks_direction(rows, row) ? 0 : sum;
}

// The defining distance again, by one thread, for at most kCount <= kTeamSize features. It adds the
// squares of difference(feature) in the order that a team does.
template <int kCount, class Difference>
__device__ inline double sum_few_squares(Difference difference, int first = 0) {
  if constexpr (kCount == 1) {
    const double value = difference(first);
    return __dmul_rn(value, value);
  } else {
    const double left = sum_few_squares<kCount / 2>(difference, first);
    return left + sum_few_squares<kCount / 2>(difference, first + kCount / 2);
  }
}

template <class Rows>
__device__ inline double short_distance(const Rows& rows, int64_t row, const Centers& centers,
                                        int center) {
  auto x = rows.read(row, centers.scale);
  const auto c = centers.rows.read(center, centers.scale);
  const double sum = sum_few_squares<kTeamSize>(
      [&](int feature) { return feature < rows.n_features ? x(feature) - c(feature) : 0; });
  return lacks_direction(rows, row) ? 0 : sum;
}

// The same distance to float64 accuracy, by the quickest way that the storage allows.
template <class Rows>
__device__ inline double squared_distance(const Rows& rows, int64_t row, const Centers& centers,
                                          int center) {
  return defining_distance(rows, row, centers, center);
}

template <class Element>
__device__ inline double squared_distance(const CsrRows<Element>& rows, int64_t row,
                                          const Centers& centers, int center) {
  const auto c = centers.rows.read(center, centers.scale);
  double sum = 0;
  rows.template for_stored<kTeamSize>(
      row, centers.scale, [&](int feature, double x) { sum += x * (x - 2 * c(feature)); });
  sum = reduce_lanes<kTeamSize>(sum, Sum{}) + centers.squares[center];
  const bool cancelled = sum < 0x1p-10 * centers.squares[center];
  return cancelled || lacks_direction(rows, row) ? defining_distance(rows, row, centers, center)
                                                 : sum;
}

// A team measures kCount pairs at once, which keeps more loads in flight when rows are short.
template <int kCount, class Rows>
__device__ inline void squared_distances(const Rows& rows, const int (&own_rows)[kCount],
                                         const Centers& centers, const int (&own_centers)[kCount],
                                         double (&sums)[kCount]) {
#pragma unroll
  for (int i = 0; i < kCount; ++i)
    sums[i] = squared_distance(rows, own_rows[i], centers, own_centers[i]);
}

template <int kCount, class Element>
__device__ inline void squared_distances(const DenseRows<Element>& rows,
                                         const int (&own_rows)[kCount], const Centers& centers,
                                         const int (&own_centers)[kCount], double (&sums)[kCount]) {
  DenseReader<Element> x[kCount];
  DenseReader<double> c[kCount];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    x[i] = rows.read(own_rows[i], centers.scale), sums[i] = 0;
    c[i] = centers.rows.read(own_centers[i], centers.scale);
  }
#pragma unroll 4
  for (int feature = threadIdx.x % kTeamSize; feature < rows.n_features; feature += kTeamSize)
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const double difference = x[i](feature) - c[i](feature);
      sums[i] = fma(difference, difference, sums[i]);
    }
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    sums[i] = reduce_lanes<kTeamSize>(sums[i], Sum{});
    if (lacks_direction(rows, own_rows[i])) sums[i] = 0;
  }
}

// Each lane that is `asking` gets measure(its row, its center), which one of the warp's teams
// computes. The other lanes get infinity. The whole warp must call this.
template <class Measure>
__device__ inline double measure_in_teams(bool asking, int row, int center, Measure measure) {
  double result = infinity();
  for (uint32_t waiting = __ballot_sync(kWholeWarp, asking); waiting;) {
    int owner = -1, worker = -1;
#pragma unroll
    for (int team = 0; team < kTeams; ++team, waiting &= waiting - 1) {
      if (team == lane_index() / kTeamSize) owner = __ffs(waiting) - 1;
      if (lane_index() == __ffs(waiting) - 1) worker = team * kTeamSize;
    }
    const int owners_row = __shfl_sync(kWholeWarp, row, owner);
    const int owners_center = __shfl_sync(kWholeWarp, center, owner);
    const double answer =
        __shfl_sync(kWholeWarp, owner < 0 ? 0.0 : measure(owners_row, owners_center), worker);
    if (worker >= 0) result = answer;
  }
  return result;
}

// The nearest center seen so far. Ties go to the lowest index.
struct Nearest {
  double distance;
  int center;

  __device__ static Nearest none() { return {infinity(), 0x7fffffff}; }

  __device__ void offer(double other_distance, int other) {
    if (other_distance < distance || (other_distance == distance && other < center))
      distance = other_distance, center = other;
  }

  // Reduces over the warp. Each group of kAgreeing lanes must already hold the same value.
  template <int kAgreeing>
  __device__ void merge_warp() {
#pragma unroll
    for (int step = kAgreeing; step < kWarpSize; step *= 2)
      offer(__shfl_xor_sync(kWholeWarp, distance, step), __shfl_xor_sync(kWholeWarp, center, step));
  }

  // Reduces over the block. The lanes of each warp must already hold the same value.
  __device__ void merge_block() {
    Nearest* views = block_shared<WarpResults<Nearest>>().values;
    if (lane_index() == 0) views[threadIdx.x / kWarpSize] = *this;
    __syncthreads();
    for (int warp = 0; warp < blockDim.x / kWarpSize; ++warp)
      offer(views[warp].distance, views[warp].center);
    __syncthreads();
  }
};

// Converts a scaled squared distance into the distance that users see. `unit` is 1 / scale.
template <class Rows, class Real>
__device__ inline void store_distance(const Rows& rows, int64_t row, double square, double unit,
                                      Real& result) {
  narrow(!rows.factors ? sqrt(square) * unit : lacks_direction(rows, row) ? 1 : square / 2, result);
}
