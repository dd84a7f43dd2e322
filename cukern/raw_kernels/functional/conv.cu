// conv2d and linear on the tensor cores: functional/convolve.cuh with a bias for its epilogue.
#include "functional/convolve.cuh"

// kHaloUnits is the depth of a stage of the 3 x 3 halo, or 0 to gather each tap.
template <class Real, int kHaloUnits, int kSlabs, int kWidth>
__global__ void __launch_bounds__((kReaders + 1) * kWarpgroupSize, 1)
    conv(const Real* x, const uint16_t* weight, const Real* bias, Real* y, Convolution shape,
         Schedule schedule) {
  const auto add_bias = [&](auto& sums, const auto& outlet) {
    if (bias) outlet.add_to_channels(sums, bias);
  };
  if constexpr (kHaloUnits > 0)
    Convolver<Real, Halo<3, kSlabs, kHaloUnits>, kSlabs, kWidth>(shape, schedule)
        .run(x, weight, y, add_bias);
  else
    Convolver<Real, Gather<kSlabs>, kSlabs, kWidth>(shape, schedule).run(x, weight, y, add_bias);
}
