// conv2d and linear on the tensor cores: functional/convolve.cuh with a bias for its epilogue.
#include "functional/convolve.cuh"

enum WindowKind { kGather, kHalo, kFoldedHalo };

template <class Real>
struct AddBias {
  const Real* bias;

  template <class Place>
  __device__ void prepare(const Place&) const {}

  template <class Sums, class Place>
  __device__ void finish(Sums& sums, const Place& outlet, int) const {
    if (bias) outlet.add_to_channels(sums, bias);
  }
};

template <class Real, int kWindow, int kSlabs, int kWidth>
__global__ void __launch_bounds__((kReaders + 1) * kWarpgroupSize, 1)
    conv(const Real* x, const uint16_t* weight, const Real* bias, Real* y, Convolution shape,
         Schedule schedule) {
  const AddBias<Real> add_bias{bias};
  if constexpr (kWindow == kHalo)
    Convolver<Real, Halo<3, kSlabs>, kSlabs, kWidth>(shape, schedule)
        .run({x, shape}, weight, y, add_bias);
  else if constexpr (kWindow == kFoldedHalo)
    Convolver<Real, FoldedHalo<3, kSlabs>, kSlabs, kWidth>(shape, schedule)
        .run({x, shape}, weight, y, add_bias);
  else
    Convolver<Real, Gather<kSlabs>, kSlabs, kWidth>(shape, schedule)
        .run({x, shape}, weight, y, add_bias);
}
