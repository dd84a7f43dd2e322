// Every convolution of a decoder, with what surrounds it: GroupNorm and SiLU before, and bias, skip
// and the next GroupNorm's sums after. A side of 2 stands for upsampling and then 3 x 3.
//
// Images are channels-last, and their channels are padded with zeros to a multiple of 16.
#include "functional/conv/convolve.cuh"
#include "vae/epilogue.cuh"
#include "vae/norm_loader.cuh"
#include "vae/phases.cuh"

constexpr int kSlabs = 2;

template <int kSide>
struct WindowOf {
  using Type = Halo<kSide, kSlabs>;
};

template <>
struct WindowOf<2> {
  using Type = Phase<kSlabs>;
};

template <class Real, int kSide, int kWidth>
__global__ void __launch_bounds__((kConsumers + 1) * kWarpgroupSize, 1)
    decoder_conv(const Real* x, const float* norm, const uint16_t* weight, const float* bias,
                 const Real* skip, Real* y, float* moments, Convolution shape, Schedule schedule,
                 MomentsLayout layout) {
  // The compiler drops the paths for other layouts once it knows this much.
  shape.groups = shape.output.channel = 1, shape.filters &= ~15;
  shape.down.stride = shape.down.dilation = shape.across.stride = shape.across.dilation = 1;

  using Window = typename WindowOf<kSide>::Type;
  const Input<Real> input{x, kSide == 2 ? nullptr : (const Affine*)norm, kSide == 3 && norm};
  Convolver<Real, Window, kSlabs, kWidth, NormLoader<Real, Window>>(shape, schedule)
      .run({input, shape}, weight, y,
           Epilogue<Real, kSlabs, kWidth>{bias, skip, (Moments*)moments, layout});
}
