// Ranks each row's candidates in float64, and keeps the n best. A warp owns a row: each lane takes
// a candidate, the teams measure them, and the warp inserts them into the row's sorted list.
#include "kmeans/distance.cuh"
#include "kmeans/ranking/slots.cuh"

// The results, as [row][n]. A key is the squared distance, or minus the inner product.
struct Ranks {
  int* centers;
  double* keys;
  int n;
  bool by_product;
};

class SortedList {
 public:
  __device__ SortedList(const Ranks& ranks, int64_t row)
      : centers_(ranks.centers + row * ranks.n), keys_(ranks.keys + row * ranks.n), n_(ranks.n) {}

  // No greater key can enter the list.
  __device__ double limit() const { return last_.distance; }

  // The whole warp calls this, and each lane that is `offering` adds its center.
  __device__ void offer(bool offering, double key, int center) {
    for (uint32_t lanes = __ballot_sync(kWholeWarp, offering && key <= limit()); lanes;
         lanes &= lanes - 1)
      insert({__shfl_sync(kWholeWarp, key, __ffs(lanes) - 1),
              __shfl_sync(kWholeWarp, center, __ffs(lanes) - 1)});
  }

 private:
  __device__ static bool precedes(Nearest a, Nearest b) {
    return a.distance < b.distance || (a.distance == b.distance && a.center < b.center);
  }
  __device__ Nearest at(int place) const { return {keys_[place], centers_[place]}; }
  __device__ void put(int place, Nearest entry) const {
    keys_[place] = entry.distance, centers_[place] = entry.center;
  }

  __device__ void insert(Nearest entry) {
    if (!precedes(entry, last_)) return;
    count_ = min(count_ + 1, n_);
    int place = count_ - 1;
    for (uint32_t moved = kWholeWarp; moved == kWholeWarp; place -= __popc(moved)) {
      const int own = place - 1 - lane_index();
      const Nearest other = own >= 0 ? at(own) : entry;
      moved = __ballot_sync(kWholeWarp, precedes(entry, other));
      __syncwarp();
      if (precedes(entry, other)) put(own + 1, other);
    }
    if (lane_index() == 0) put(place, entry);
    __syncwarp();
    if (count_ == n_) last_ = at(n_ - 1);
  }

  int* const centers_;
  double* const keys_;
  const int n_;
  int count_ = 0;
  Nearest last_ = Nearest::none();
};

// The float64 inner product that defines a ranking. It has the same bits in any storage.
template <class Rows>
__device__ inline double defining_product(const Rows& rows, int64_t row, const Centers& centers,
                                          int center) {
  auto x = rows.read(row, centers.scale);
  const auto c = centers.rows.read(center, centers.scale);
  double sum = 0;
#pragma unroll 8
  for (int feature = threadIdx.x % kTeamSize; feature < rows.n_features; feature += kTeamSize)
    sum = fma(x(feature), c(feature), sum);
  return reduce_lanes<kTeamSize>(sum, Sum{});
}

// A lower bound on a key, for one lane. Only sparse rows have one that costs less than the key.
template <class Rows>
__device__ inline double key_below(const Rows&, int64_t, const Centers&, const double*, int, bool) {
  return -infinity();
}

template <class Element>
__device__ inline double key_below(const CsrRows<Element>& rows, int64_t row,
                                   const Centers& centers, const double* transposed, int center,
                                   bool by_product) {
  double product = 0, square = 0;
  rows.template for_stored<1>(row, centers.scale, [&](int feature, double x) {
    product = fma(x, transposed[int64_t(feature) * centers.rows.n_rows + center], product);
    square = fma(x, x, square);
  });
  const double of_center = centers.squares[center], error = (rows.n_features + 4) * 0x1p-50;
  if (lacks_direction(rows, row)) return 0;
  if (!by_product) return (square + of_center) * (1 - error) - 2 * product - 0x1p-1000;
  return -product - error * (sqrt(square) + 0x1p-500) * (sqrt(of_center) + 0x1p-500) - 0x1p-1000;
}

// The rows whose candidates did not fit their slots.
struct LeftRows {
  int* rows;
  uint64_t* count;
};

// The i-th row of the slots is row picked[i], or row i without `picked`. If there are no slots,
// every center is a candidate. `order` has the center at each place of the panels, if they were
// reordered. With `by_product`, the rows' factors only tell which are zero. `transposed` has the
// centers for sparse rows.
template <class Rows>
__global__ void rank_centers(Rows rows, const int* picked, int count, Centers centers,
                             const double* transposed, const int* order, Slots slots, Ranks ranks,
                             LeftRows left) {
  const Rows given = rows;
  if (ranks.by_product) rows.factors = nullptr;
  const auto measure = [&](int row, int center) {
    return ranks.by_product ? -defining_product(rows, row, centers, center)
                            : defining_distance(rows, row, centers, center);
  };
  for (const int64_t item : grid_stride<kWarpSize>(count)) {
    const int row = picked ? picked[item] : item, n_centers = centers.rows.n_rows;
    const bool all_tie = lacks_direction(given, row);
    const int* listed = slots.values && !all_tie ? slots.of_row(item) : nullptr;
    const int candidates = listed ? slots.count() : all_tie ? ranks.n : n_centers;
    SortedList best(ranks, row);
    for (int first = 0; first < candidates; first += kWarpSize) {
      int center = first + lane_index() < candidates ? first + lane_index() : kNowhere;
      if (listed) center = listed[center];
      if (__ballot_sync(kWholeWarp, center == kOverflow)) {
        if (lane_index() == 0) left.rows[atomicAdd(left.count, uint64_t(1))] = row;
        break;
      }
      bool asking = center >= 0 && center < n_centers;
      if (asking && listed && order) center = order[center];
      if (asking)
        asking =
            key_below(rows, row, centers, transposed, center, ranks.by_product) <= best.limit();
      best.offer(asking, measure_in_teams(asking, row, center, measure), center);
    }
  }
}

// Converts the keys into the distances or the inner products that users see.
template <class Real>
__global__ void store_ranks(DenseRows<double> rows, Ranks ranks, double unit, Real* values) {
  for (const int64_t i : grid_stride(int64_t(rows.n_rows) * ranks.n)) {
    if (ranks.by_product)
      narrow(-ranks.keys[i] * unit * unit, values[i]);
    else
      store_distance(rows, i / ranks.n, ranks.keys[i], unit, values[i]);
  }
}
