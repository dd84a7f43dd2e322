// Finds each row's least score over the movers, which bounds its distance to all of them.
#include "common/reduce.cuh"
#include "kmeans/mainloop.cuh"

template <class Scores>
struct LeastScore {
  const int n_rows;
  float* const least_scores;
  int first_row;
  float least[Scores::kRows];

  __device__ void start(int row, const Vec8<Half>*) {
    first_row = row;
#pragma unroll
    for (float& score : least) score = infinity();
  }

  __device__ void fold(Scores& scores, int) {
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i)
#pragma unroll
      for (int j = 0; j < Scores::kColumns; ++j) least[i] = fminf(least[i], scores(i, j));
  }

  __device__ void finish() {
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i) {
      const float score = reduce_lanes<4>(least[i], Min{}, kWholeWarp);
      const int row = first_row + Scores::row(i);
      if (threadIdx.x % 4 == 0 && row < n_rows) least_scores[row] = score;
    }
  }
};

template <int kConsumers, int kAtomsM, int kTileN, int kFixedSteps>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    score_movers(Panels rows, Panels movers, PipelineShape shape, float* least_scores) {
  Mainloop<kConsumers, kAtomsM, kTileN, kFixedSteps> mainloop(rows, movers, shape,
                                                              Selection::all(movers));
  mainloop.run(LeastScore<Tile<Half, kAtomsM, kTileN>>{rows.n_rows, least_scores});
}
