// A 3 x 3 convolution of x + shifts[channel], to which `skip` is added.
#include "functional/convolve.cuh"

struct Shift {
  static constexpr bool kChanges = true;
  const float* shifts;

  __device__ float operator()(float value, int channel, int64_t) const {
    return value + shifts[channel];
  }
};

template <class Real>
__global__ void __launch_bounds__((kReaders + 1) * kWarpgroupSize, 1)
    fused_conv(const Real* x, const uint16_t* weight, const float* shifts, const Real* skip,
               Real* y, Convolution shape, Schedule schedule) {
  const auto add_skip = [&](auto& sums, const auto& outlet) { outlet.add(sums, skip); };
  Convolver<Real, Halo<3, 1>, 1, 16, Shift>(shape, schedule)
      .run(x, weight, y, add_skip, Shift{shifts});
}
