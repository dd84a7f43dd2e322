// Shortlists the centers that may be among each row's n nearest, in two passes over the scores.
//
// The first finds a near center in each of many buckets. Those are distinct, so the n-th least of
// their upper bounds is one for the n-th nearest center too. The second lists every center whose
// score, a lower bound, is not above that threshold.
#include "common/select.cuh"
#include "kmeans/mainloop.cuh"
#include "kmeans/ranking/slots.cuh"

template <class Scores>
struct BucketMinima {
  static constexpr int kGroups = Scores::kColumns / kGroupColumns;

  const int n_rows, split, group_mask;
  const Slots slots;
  int first_row;
  int keys[Scores::kRows][kGroupColumns];

  __device__ void start(int row, const Vec8<Half>*) {
    first_row = row;
#pragma unroll
    for (auto& of_row : keys)
#pragma unroll
      for (int& key : of_row) key = 0x7fffffff;
  }

  // Comparing as integers misorders negative scores, but any center of a bucket gives a bound.
  __device__ void fold(Scores& scores, int tile) {
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i)
#pragma unroll
      for (int j = 0; j < kGroupColumns; ++j) {
        const auto key = [&](int group) {
          const int bits = __float_as_int(scores(i, group * kGroupColumns + j));
          return (bits & ~group_mask) | (tile * kGroups + group);
        };
#pragma unroll
        for (int group = 0; group < kGroups; group += 2)
          keys[i][j] = __vimin3_s32(keys[i][j], key(group), key(group + 1));
      }
  }

  __device__ void finish() {
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i)
      if (const int row = first_row + Scores::row(i); row < n_rows)
#pragma unroll
        for (int j = 0; j < kGroupColumns; ++j) slots.own(row, split, j) = keys[i][j];
  }
};

template <int kConsumers, int kAtomsM, int kTileN, int kFixedSteps>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    bucket_minima(Panels rows, Panels centers, PipelineShape shape, Selection selection,
                  Slots slots) {
  selection.rows = nullptr;  // Lets the compiler drop the gathering.
  Mainloop<kConsumers, kAtomsM, kTileN, kFixedSteps> mainloop(rows, centers, shape, selection);
  mainloop.run(BucketMinima<Tile<Half, kAtomsM, kTileN>>{rows.n_rows, selection.split(),
                                                         slots.group_mask(), slots});
}

// Finds each row's threshold from its buckets. `margin` covers the errors that the panels' own
// terms do not. A warp owns a row.
__global__ void bound_ranks(Panels rows, Panels centers, Slots slots, int n_nearest, float margin,
                            float* thresholds) {
  for (const int64_t row : grid_stride<kWarpSize>(rows.n_rows)) {
    const ErrorTerms x = ErrorTerms::of_row(ErrorTerms::load(rows.at(row, 2 * rows.k_steps)));
    int* own = slots.of_row(row);
    for (int slot = lane_index(); slot < slots.count(); slot += kWarpSize) {
      const int center = slots.center(slot, own[slot]);
      float bound = infinity();
      if (center < centers.n_rows) {
        const auto c = ErrorTerms::load(centers.at(center, 2 * centers.k_steps));
        bound = fmaxf(__int_as_float(own[slot] | slots.group_mask()), 0) +
                (score_shortfall(x, ErrorTerms::of_center(c)) + margin);
      }
      own[slot] = __float_as_int(bound);
    }
    const int bits = key_at<kWarpSize>(n_nearest - 1, slots.count(), [&](int i) { return own[i]; });
    if (lane_index() == 0) thresholds[row] = __int_as_float(bits);
  }
}

template <class Scores>
struct Lister {
  const int n_rows, split, first_tile;
  const float* const thresholds;
  const Slots slots;
  int first_row;
  float limits[Scores::kRows];
  int counts[Scores::kRows];

  __device__ void start(int first, const Vec8<Half>*) {
    first_row = first;
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i) {
      const int row = first + Scores::row(i);
      limits[i] = row < n_rows ? thresholds[row] : -infinity(), counts[i] = 0;
    }
  }

  __device__ void fold(Scores& scores, int tile) {
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i) {
      for_scores_up_to(scores, i, limits[i], [&](int column) {
        const bool fits = counts[i] < kGroupColumns;
        slots.own(first_row + Scores::row(i), split, min(counts[i]++, kGroupColumns - 1)) =
            fits ? (first_tile + tile) * 4 * Scores::kColumns + column : kOverflow;
      });
      if (counts[i] > kGroupColumns) limits[i] = -infinity();
    }
  }

  __device__ void finish() {
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i)
      if (const int row = first_row + Scores::row(i); row < n_rows)
        for (int j = counts[i]; j < kGroupColumns; ++j) slots.own(row, split, j) = kNowhere;
  }
};

template <int kConsumers, int kAtomsM, int kTileN, int kFixedSteps>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    list_candidates(Panels rows, Panels centers, PipelineShape shape, Selection selection,
                    const float* thresholds, Slots slots) {
  selection.rows = nullptr;
  Mainloop<kConsumers, kAtomsM, kTileN, kFixedSteps> mainloop(rows, centers, shape, selection);
  mainloop.run(Lister<Tile<Half, kAtomsM, kTileN>>{rows.n_rows, selection.split(),
                                                   selection.first_tile(), thresholds, slots});
}
