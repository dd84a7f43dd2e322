// conv2d, conv3d and linear on the tensor cores: a Convolver whose epilogue adds the bias.
#include "functional/conv/convolve.cuh"
#include "functional/conv/tap_loader.cuh"

enum WindowKind { kGather, kHalo, kFoldedHalo, kWideHalo, kTapRows };

template <class Real>
struct AddBias {
  const Real* bias;

  template <class Output>
  __device__ void prepare(const Output&) const {}

  template <class Accumulators, class Output>
  __device__ void finish(Accumulators& acc, const Output& output_tile, int) const {
    if (bias) output_tile.add_to_channels(acc, bias);
  }
};

template <class Real, int kWindow, int kAtomsM, int kTileN, int kAxes>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    conv(const Real* x, const uint16_t* weight, const Real* bias, Real* y, float* partials,
         Convolution shape, Schedule schedule) {
  if constexpr (kAxes == 2) shape.assume_flat();
  const AddBias<Real> add_bias{bias};
  if constexpr (kWindow == kHalo || kWindow == kWideHalo)
    Convolver<Real, Halo<kWindow == kHalo ? 3 : 5, kAtomsM>, kAtomsM, kTileN>(shape, schedule)
        .run({x, shape}, weight, y, add_bias, partials);
  else if constexpr (kWindow == kFoldedHalo)
    Convolver<Real, FoldedHalo<3, kAtomsM>, kAtomsM, kTileN>(shape, schedule)
        .run({x, shape}, weight, y, add_bias, partials);
  else if constexpr (kWindow == kTapRows)
    Convolver<Real, TapRows, kAtomsM, kTileN, TapLoader<Real>>(shape, schedule)
        .run({x, shape}, weight, y, add_bias, partials);
  else
    Convolver<Real, Gather<kAtomsM>, kAtomsM, kTileN>(shape, schedule)
        .run({x, shape}, weight, y, add_bias, partials);
}
