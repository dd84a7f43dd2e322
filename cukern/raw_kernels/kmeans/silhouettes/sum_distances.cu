// Sums each row's distances to all the rows of one cluster, on the tensor cores.
//
// Both are packed as two float16 parts around the cluster's mean. So a score errs by about 2^-21 of
// the squared distances from that mean, and the row's mean distance to the cluster is at least as
// long as its own. Only a pair that is much closer than that loses digits, and it is measured again
// by its differences.
#include "kmeans/mainloop.cuh"
#include "kmeans/silhouettes/tally.cuh"

// A pair is measured again if its score is under this share of the row's squared length, plus 1.
constexpr float kLeastShare = 0x1p-9f;
// Padding scores more than this, and real pairs less.
constexpr float kMostScore = 3 * kFrameRadius * kFrameRadius;

struct Cluster {
  const int* members;
  int number;
  float zoom;  // What a length of 1 is in the panels.
};

template <class Scores>
struct DistanceSums {
  const DenseRows<float> rows;
  const Cluster cluster;
  const Tally tally;
  int first_row;
  float limits[Scores::kRows];
  double sums[Scores::kRows];  // Of the scores' square roots.

  __device__ void start(int row, const Vec8<Half>* extras) {
    first_row = row;
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i) {
      const float length = ErrorTerms::of_row(ErrorTerms::load(extras[Scores::row(i)])).length;
      limits[i] = row + Scores::row(i) < rows.n_rows ? kLeastShare * length * length + 1 : -1;
      sums[i] = 0;
    }
  }

  __device__ float measured(int row, int member) const {
    const float *x = rows.read(row, 1).values, *y = rows.read(cluster.members[member], 1).values;
    double square = 0;
#pragma unroll 1
    for (int first = 0; first < rows.n_features; first += 16) {
      float part = 0;
#pragma unroll 4
      for (int feature = first; feature < min(first + 16, rows.n_features); ++feature) {
        const float difference = (x[feature] - y[feature]) * cluster.zoom;
        part = fmaf(difference, difference, part);
      }
      square += part;
    }
    return sqrtf(float(square) / 2);
  }

  __device__ void fold(Scores& scores, int tile) {
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i) {
      float sum = 0, least = kMostScore;
#pragma unroll
      for (int j = 0; j < Scores::kColumns; ++j) {
        const float score = scores(i, j);
        least = fminf(least, score);
        if (score > limits[i] && score < kMostScore) sum = fmaf(score, rsqrtf(score), sum);
      }
      if (least <= limits[i] && limits[i] > 0)
        for_scores_up_to(scores, i, limits[i], [&](int column) {
          sum += measured(first_row + Scores::row(i), tile * 4 * Scores::kColumns + column);
        });
      sums[i] += sum;
    }
  }

  __device__ void finish() {
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i) {
      const double sum = reduce_lanes<4>(sums[i], Sum{}, kWholeWarp) * sqrt(2.0) / cluster.zoom;
      const int row = first_row + Scores::row(i);
      if (threadIdx.x % 4 == 0 && row < rows.n_rows) tally.add(row, cluster.number, sum);
    }
  }
};

template <int kConsumers, int kAtomsM, int kTileN, int kFixedSteps>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    sum_distances(Panels panels, Panels members, PipelineShape shape, DenseRows<float> rows,
                  Cluster cluster, Tally tally) {
  Mainloop<kConsumers, kAtomsM, kTileN, kFixedSteps> mainloop(panels, members, shape,
                                                              Selection::all(members));
  mainloop.run(DistanceSums<Tile<Half, kAtomsM, kTileN>>{rows, cluster, tally});
}
