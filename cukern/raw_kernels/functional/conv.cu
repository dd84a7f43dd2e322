// conv2d and linear on the tensor cores: functional/convolve.cuh with a bias for its epilogue.
#include "functional/convolve.cuh"

enum WindowKind { kGather, kHalo, kFoldedHalo };

template <class Real, int kWindow, int kSlabs, int kWidth>
__global__ void __launch_bounds__((kReaders + 1) * kWarpgroupSize, 1)
    conv(const Real* x, const uint16_t* weight, const Real* bias, Real* y, Convolution shape,
         Schedule schedule) {
  const auto add_bias = [&](auto& sums, const auto& outlet) {
    if (bias) outlet.add_to_channels(sums, bias);
  };
  if constexpr (kWindow == kHalo)
    Convolver<Real, Halo<3, kSlabs>, kSlabs, kWidth>(shape, schedule).run(x, weight, y, add_bias);
  else if constexpr (kWindow == kFoldedHalo)
    Convolver<Real, FoldedHalo<3, kSlabs>, kSlabs, kWidth>(shape, schedule)
        .run(x, weight, y, add_bias);
  else
    Convolver<Real, Gather<kSlabs>, kSlabs, kWidth>(shape, schedule).run(x, weight, y, add_bias);
}
