// conv2d and linear on the tensor cores: functional/conv/convolve.cuh with a bias for its epilogue.
#include "functional/conv/convolve.cuh"
#include "functional/conv/tap_loader.cuh"

enum WindowKind { kGather, kHalo, kFoldedHalo, kWideHalo, kTapRows };

template <class Real>
struct AddBias {
  const Real* bias;

  template <class Place>
  __device__ void prepare(const Place&) const {}

  template <class Sums, class Place>
  __device__ void finish(Sums& sums, const Place& output_tile, int) const {
    if (bias) output_tile.add_to_channels(sums, bias);
  }
};

template <class Real, int kWindow, int kSlabs, int kWidth>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    conv(const Real* x, const uint16_t* weight, const Real* bias, Real* y, float* partials,
         Convolution shape, Schedule schedule) {
  const AddBias<Real> add_bias{bias};
  if constexpr (kWindow == kHalo || kWindow == kWideHalo)
    Convolver<Real, Halo<kWindow == kHalo ? 3 : 5, kSlabs>, kSlabs, kWidth>(shape, schedule)
        .run({x, shape}, weight, y, add_bias, partials);
  else if constexpr (kWindow == kFoldedHalo)
    Convolver<Real, FoldedHalo<3, kSlabs>, kSlabs, kWidth>(shape, schedule)
        .run({x, shape}, weight, y, add_bias, partials);
  else if constexpr (kWindow == kTapRows)
    Convolver<Real, TapRows, kSlabs, kWidth, TapLoader<Real>>(shape, schedule)
        .run({x, shape}, weight, y, add_bias, partials);
  else
    Convolver<Real, Gather<kSlabs>, kSlabs, kWidth>(shape, schedule)
        .run({x, shape}, weight, y, add_bias, partials);
}
