// For a step of k-means++: flags the trial centers that may be nearer to a row than its closest
// center so far. The scores are lower bounds, so no nearer trial is missed, and few rows need their
// float64 distance.
#include "common/reduce.cuh"
#include "kmeans/mainloop.cuh"
#include "kmeans/seeding/trials.cuh"

template <class Scores>
struct Flagger {
  const int n_rows;
  const double* const closest;
  const double zoom;
  uint16_t* const flags;
  int first_row;
  double distances[Scores::kRows];

  __device__ void start(int row, const Vec8<Half>*) {
    first_row = row;
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i)
      distances[i] = closest[min(first_row + Scores::row(i), n_rows - 1)];
  }

  __device__ void fold(Scores& scores, int64_t batch) {
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i) {
      const float limit = float(distances[i] * zoom * zoom / 2);
      int nearer = 0;
#pragma unroll
      for (int j = 0; j < Scores::kColumns; ++j)
        nearer |= int(scores(i, j) <= limit) << Scores::column(j);
      nearer = reduce_lanes<4>(nearer, Sum{}, kWholeWarp);
      const int row = first_row + Scores::row(i);
      if (threadIdx.x % 4 == 0 && row < n_rows) flags[batch * n_rows + row] = nearer;
    }
  }

  __device__ void finish() {}
};

template <int kConsumers, int kAtomsM, int kTileN, int kFixedSteps>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    flag_trials(Panels rows, Panels trials, PipelineShape shape, const double* closest, double zoom,
                uint16_t* flags) {
  static_assert(kTileN == kTrialsPerFlag);
  Mainloop<kConsumers, kAtomsM, kTileN, kFixedSteps> mainloop(rows, trials, shape);
  mainloop.run(Flagger<Tile<Half, kAtomsM, kTileN>>{rows.n_rows, closest, zoom, flags});
}
