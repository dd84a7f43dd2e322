// For k-means++: flags the candidates that may be nearer to a row than its closest center so far.
// The scores are lower bounds, so none is missed, and few pairs need their float64 distance.
#include "kmeans/mainloop.cuh"
#include "kmeans/seeding/flags.cuh"

template <class Scores>
struct Flagger {
  const int n_candidates;
  const double* const closest;
  const double zoom;
  const Flags flags;
  int first_row;
  double distances[Scores::kRows];

  __device__ void start(int row, const Vec8<Half>*) {
    first_row = row;
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i)
      distances[i] = row + Scores::row(i) < flags.n_rows ? closest[row + Scores::row(i)] : 0;
  }

  __device__ void fold(Scores& scores, int tile) {
#pragma unroll
    for (int i = 0; i < Scores::kRows; ++i) {
      const float limit = distances[i] > 0 ? distances[i] * zoom * zoom / 2 : -infinity();
      const uint32_t bit = flags.bit_of(first_row + Scores::row(i));
      for_scores_up_to(scores, i, limit, [&](int column) {
        const int candidate = tile * 4 * Scores::kColumns + column;
        if (candidate < n_candidates) atomicOr(flags.word(candidate, bit / 32), 1u << bit % 32);
      });
    }
  }

  __device__ void finish() {}
};

// The flags must start as zeros.
template <int kConsumers, int kAtomsM, int kTileN, int kFixedSteps>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    flag_trials(Panels rows, Panels candidates, PipelineShape shape, const double* closest,
                double zoom, Flags flags) {
  Mainloop<kConsumers, kAtomsM, kTileN, kFixedSteps> mainloop(rows, candidates, shape,
                                                              Selection::all(candidates));
  mainloop.run(Flagger<Tile<Half, kAtomsM, kTileN>>{candidates.n_rows, closest, zoom, flags});
}
