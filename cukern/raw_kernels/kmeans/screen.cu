// Labels each row whose nearest center is certain from the float16 scores, and lists the other rows
// for recheck.cu.
//
// A score is a lower bound on half the squared distance. The least score plus its shortfall is an
// upper bound for the nearest center, so only centers that score at most that threshold can be
// nearest.
//
// Finding those takes about two min operations for each score, and no index bookkeeping. A lane
// keeps the minimum of each column of its grid (see undecided.cuh), and the three least minima of
// its groups. A low score must lie where a low column meets a low group. Scores are compared as
// integers, which Hopper does three at a time. That misorders only negative scores among
// themselves, and those are all under the threshold anyway.
#include "common/reduce.cuh"
#include "kmeans/mainloop.cuh"
#include "kmeans/skipping/bounds.cuh"
#include "kmeans/undecided.cuh"

template <int kCount, class Score>
__device__ inline int least_of(int least, Score score) {
#pragma unroll
  for (int i = 0; i + 1 < kCount; i += 2) least = __vimin3_s32(least, score(i), score(i + 1));
  return kCount % 2 ? min(least, score(kCount - 1)) : least;
}

// What a lane keeps of one row's scores. `groups` are the groups that had the two least.
template <int kColumns>
struct Minima {
  static constexpr int kFar = 0x7fffffff;
  int columns[kColumns];
  int least[3];
  int groups[2];

  __device__ void clear() {
#pragma unroll
    for (int j = 0; j < kColumns; ++j) columns[j] = kFar;
    least[0] = least[1] = least[2] = kFar;
    groups[0] = groups[1] = 0;
  }

  __device__ void offer_group(int score, int group) {
    groups[1] = score < least[0] ? groups[0] : score < least[1] ? group : groups[1];
    groups[0] = score < least[0] ? group : groups[0];
    least[2] = min(least[2], max(least[1], score));
    least[1] = min(least[1], max(least[0], score));
    least[0] = min(least[0], score);
  }

  // Returns a bit for each column whose minimum is at most `limit`. It shifts in the sign of each
  // difference, which costs less than a compare and a select.
  __device__ uint32_t columns_up_to(float limit) const {
    uint32_t above = ~0u;
#pragma unroll
    for (int j = kColumns - 1; j >= 0; --j)
      above = __funnelshift_l(__float_as_int(limit - __int_as_float(columns[j])), above, 1);
    return ~above;
  }

  // The second least score of the quad's row. It differs from the least in its column or its group.
  __device__ float runner_up() const {
    int first = kFar, second = least[1];
#pragma unroll
    for (int j = 0; j < kColumns; ++j)
      second = min(second, max(first, columns[j])), first = min(first, columns[j]);
#pragma unroll
    for (int step = 1; step < 4; step *= 2) {
      const int other = __shfl_xor_sync(kWholeWarp, first, step);
      second = __vimin3_s32(second, __shfl_xor_sync(kWholeWarp, second, step), max(first, other));
      first = min(first, other);
    }
    return __int_as_float(second);
  }

  __device__ Shortlist shortlist(float threshold, int first_group) const {
    const int limit = __float_as_int(threshold);
    if (least[2] <= limit) return {columns_up_to(threshold), first_group, Shortlist::kAllGroups};
    return {columns_up_to(threshold), groups[0],
            least[1] > limit ? Shortlist::kNoGroup : groups[1]};
  }
};

// The epilogue of the main loop.
template <class Scores>
struct Screen {
  static constexpr int kRows = Scores::kRows;
  static constexpr int kColumns =
      Scores::kColumns < kGroupColumns ? Scores::kColumns : kGroupColumns;
  static constexpr int kGroups = Scores::kColumns / kColumns;

  const Panels centers;
  const int n_rows;
  const int* const picked;
  // Each split of the centers has labels of its own, which start at `first_id`.
  const int first_id, first_group;
  int* const labels;
  const UndecidedRows undecided;
  const Bounds bounds;
  const ErrorTerms longest;
  int first_row;
  Minima<kColumns> minima[kRows];
  ErrorTerms::Stored terms[kRows];

  __device__ void start(int row, const Vec8<Half>* extras) {
    first_row = row;
#pragma unroll
    for (int i = 0; i < kRows; ++i) terms[i] = ErrorTerms::load(extras[Scores::row(i)]);
  }

  // Clearing here lets the compiler drop the first tile's comparisons with kFar.
  __device__ void fold(Scores& scores, int center_tile) {
    if (center_tile > 0) return take_minima(scores, center_tile);
#pragma unroll
    for (int i = 0; i < kRows; ++i) minima[i].clear();
    take_minima(scores, 0);
  }

  __device__ void take_minima(Scores& scores, int center_tile) {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const auto score = [&](int group, int j) {
        return __float_as_int(scores(i, group * kColumns + j));
      };
#pragma unroll
      for (int j = 0; j < kColumns; ++j)
        minima[i].columns[j] =
            least_of<kGroups>(minima[i].columns[j], [&](int group) { return score(group, j); });
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        const int least =
            least_of<kColumns - 1>(score(group, 0), [&](int j) { return score(group, j + 1); });
        minima[i].offer_group(least, first_group + center_tile * kGroups + group);
      }
    }
  }

  // An upper bound on half the squared distance to this lane's best center. If columns tie, that
  // center is unknown, so the bound is the one for the longest center.
  __device__ float upper_bound(int i) const {
    const float best = __int_as_float(minima[i].least[0]);
    const uint32_t tied = minima[i].columns_up_to(best);
    const int center = Shortlist::center(minima[i].groups[0], __ffs(tied) - 1, threadIdx.x % 4);
    const ErrorTerms own =
        ErrorTerms::of_center(ErrorTerms::load(centers.at(center, 2 * centers.k_steps)));
    return best + score_shortfall(ErrorTerms::of_row(terms[i]), tied & (tied - 1) ? longest : own);
  }

  __device__ int row_id(int i) const {
    const int row = first_row + Scores::row(i);
    return first_id + (picked ? picked[row] : row);
  }

  __device__ void finish() {
    if (kGroups > 1 || bounds.upper || !label_all_at_once()) label_or_defer();
  }

  // A fast path for few centers. There, most warps can decide all their rows even with the longest
  // center's error terms, which saves loading those of each best center.
  __device__ bool label_all_at_once() {
    uint32_t columns[kRows];
    int candidates = 0;
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float best = __int_as_float(reduce_lanes<4>(minima[i].least[0], Min{}, kWholeWarp));
      const float threshold = best + score_shortfall(ErrorTerms::of_row(terms[i]), longest);
      columns[i] = minima[i].columns_up_to(threshold);
      candidates += __popc(columns[i]) + (minima[i].least[1] <= __float_as_int(threshold));
    }
    if (sum_warp(candidates) != kRows * kWarpSize / 4) return false;
#pragma unroll
    for (int i = 0; i < kRows; ++i)
      if (columns[i] && first_row + Scores::row(i) < n_rows) label(i, columns[i]);
    return true;
  }

  __device__ void label(int i, uint32_t column_bit) const {
    labels[row_id(i)] =
        Shortlist::center(minima[i].groups[0], __ffs(column_bit) - 1, threadIdx.x % 4);
  }

  // For an undecided row, the lower bound covers only the centers that are not on its shortlist.
  __device__ void keep_bounds(const float (&thresholds)[kRows]) const {
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      const float others = fmaxf(minima[i].runner_up(), thresholds[i]);
      if (threadIdx.x % 4 != i || first_row + Scores::row(i) >= n_rows) continue;
      bounds.upper[row_id(i)] = distance_above(2 * thresholds[i]);
      bounds.lower[row_id(i)] = distance_below(2 * others);
    }
  }

  // Labels the rows that have one candidate, and appends the others to the undecided rows.
  __device__ void label_or_defer() {
    const int quad_lane = threadIdx.x % 4;
    Shortlist lists[kRows];
    int candidates[kRows];
    float thresholds[kRows];
#pragma unroll
    for (int i = 0; i < kRows; ++i) thresholds[i] = upper_bound(i);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      thresholds[i] = reduce_lanes<4>(thresholds[i], Min{}, kWholeWarp);
      lists[i] = minima[i].shortlist(thresholds[i], first_group);
      candidates[i] = reduce_lanes<4>(lists[i].size(undecided.n_groups), Sum{}, kWholeWarp);
    }
    if (bounds.upper) keep_bounds(thresholds);
    uint32_t undecided_rows = 0;  // Bit 4 q + i is row i of quad q.
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (first_row + Scores::row(i) >= n_rows) candidates[i] = 0;
      if (candidates[i] == 1 && lists[i].columns) label(i, lists[i].columns);
      undecided_rows |= __ballot_sync(kWholeWarp, candidates[i] > 1 && quad_lane == i);
    }
    if (!undecided_rows) return;

    int first_slot = 0;
    if (lane_index() == 0)
      first_slot = atomicAdd(undecided.tally, uint64_t(__popc(undecided_rows)));
    first_slot = __shfl_sync(kWholeWarp, first_slot, 0);
#pragma unroll
    for (int i = 0; i < kRows; ++i) {
      if (candidates[i] <= 1) continue;
      const int slot =
          first_slot + __popc(undecided_rows & ((1u << (lane_index() - quad_lane + i)) - 1));
      if (slot < undecided.capacity)
        undecided.shortlists[4 * int64_t(slot) + quad_lane] = lists[i].encode();
      if (quad_lane == 0) {
        undecided.rows[slot] = row_id(i);
        atomicAdd(undecided.tally + 1,
                  uint64_t(slot < undecided.capacity ? candidates[i] : centers.n_rows));
      }
    }
  }
};

__device__ inline ErrorTerms greatest_terms(const Panels& centers) {
  ErrorTerms longest{0, 0};
  for (int center = threadIdx.x; center < centers.n_rows; center += blockDim.x) {
    const ErrorTerms terms =
        ErrorTerms::of_center(ErrorTerms::load(centers.at(center, 2 * centers.k_steps)));
    longest = {max(longest.length, terms.length), max(longest.slack, terms.slack)};
  }
  return {reduce_block(longest.length, Max{}), reduce_block(longest.slack, Max{})};
}

// The i-th row that is scored is row picked[i] of the data, or row i without `picked`.
template <int kConsumers, int kAtomsM, int kTileN, int kFixedSteps>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    screen(Panels rows, Panels centers, PipelineShape shape, Selection selection, const int* picked,
           int* labels, UndecidedRows undecided, Bounds bounds) {
  using Epilogue = Screen<Tile<Half, kAtomsM, kTileN>>;
  rows.panel_rows = kRowPanel, centers.panel_rows = kTileN;  // Constants make the divisions shifts.
  // Nearly all the rows are quicker to copy whole than to gather.
  if (selection.rows && selection.n_rows(rows) > rows.n_rows - rows.n_rows / 8)
    selection.rows = picked = nullptr;
  Mainloop<kConsumers, kAtomsM, kTileN, kFixedSteps> mainloop(rows, centers, shape, selection);
  mainloop.run(Epilogue{centers, selection.n_rows(rows), picked, selection.split() * rows.n_rows,
                        selection.first_tile() * Epilogue::kGroups, labels, undecided, bounds,
                        greatest_terms(centers)});
}
