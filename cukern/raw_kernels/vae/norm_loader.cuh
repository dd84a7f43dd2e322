// Loads a halo window of a channels-last image into shared memory, optionally through GroupNorm and
// SiLU. Those are applied once for each pixel rather than for each tap, and padding stays zero.
//
// Two lanes share a pixel's K chunk, so a thread has the same channels in all of its pixels. It
// loads the next K tile's values before it works on the current ones.
#pragma once
#include "functional/activation.cuh"
#include "functional/conv/loader.cuh"

// GroupNorm with its statistics known is value * scale + shift.
struct alignas(8) Affine {
  float scale, shift;
};

template <class Real>
struct Input {
  const Real* frames[3];  // For each depth tap.
  const Affine* norm;     // [image][channel], or null.
  bool activate;
};

// The Convolution's input strides count pixels, not values.
template <class Real, class Window>
class NormLoader {
 public:
  using Layout = WindowLoader<Real, Window>;
  using Shared = typename Layout::Shared;
  static constexpr int kVec8s = Layout::kVec8s;
  static constexpr int kKeptRegisters = 120;

  __device__ NormLoader(Input<Real> input, const Convolution& conv)
      : input_(input), channels_(conv.channels), width_(conv.width.size) {}

  __device__ bool copies() const { return !input_.norm; }

  __device__ static Operand operand(int base, Patch patch, int k_chunk) {
    return Layout::operand(base, patch, k_chunk);
  }

  // Most windows lie inside their image, where all addresses follow from that of the first pixel.
  __device__ void set_window(const Window& window, int) {
    constexpr int kPitch = Window::kPitch;
    const int first = window.source_if_inside();
    const uint32_t own = opaque(pixel(0));
#pragma unroll
    for (uint32_t round = 0, at = own; round < kRounds; ++round, at += kRoundPixels)
      sources_[round] = first + at / kPitch * width_ + at % kPitch;
#pragma unroll 1
    for (int round = 0; round < (first == kNowhere ? kRounds : 0); ++round) {
      const int source = window.source(own + round * kRoundPixels, 0);
#pragma unroll
      for (int i = 0; i < kRounds; ++i) sources_[i] = i == round ? source : sources_[i];
    }
    // Indexing would put the frames in local memory.
    x_ = window.depth_tap == 0   ? input_.frames[0]
         : window.depth_tap == 1 ? input_.frames[1]
                                 : input_.frames[2];
    image_ = window.frame();
    ahead_ = copies() ? Values{} : fetch(0);
  }

  // Loads complete in order, so everything that this K tile needs is requested before the next
  // tile's values.
  template <class Acquire>
  __device__ void load(int base, int first, int count, Acquire acquire) {
    if (copies()) return copy(base, first, acquire());
    const Maps maps = read_maps(first);
    Barrier& barrier = acquire();
    const Values values = ahead_;
    if (count > kChunkK<Real>) ahead_ = fetch(first + kChunkK<Real>);
    if (input_.activate)
      store<true>(base, values, maps);
    else
      store<false>(base, values, maps);
    barrier.arrive_after_stores();
  }

 private:
  static constexpr int kLength = kFullVector<Real>;
  static constexpr int kRoundPixels = kWarpgroupSize / 2;
  static constexpr int kRounds = ceil_div(Window::kPixels, kRoundPixels);
  using Vec = Vector<uint32_t, 4>;

  struct Values {
    Vec of_round[kRounds];
  };

  struct Maps {
    Vector<Affine, 2> pairs[kLength / 2];
  };

  __device__ static int half() { return threadIdx.x % 2; }
  __device__ static int pixel(int round) {
    return round * kRoundPixels + threadIdx.x % kWarpgroupSize / 2;
  }
  __device__ static bool exists(int round) {
    return (round + 1) * kRoundPixels <= Window::kPixels || pixel(round) < Window::kPixels;
  }
  __device__ static Shared* place(int base, int round, int plane) {
    return (Shared*)dynamic_shared() + base + plane * Layout::kPlane + pixel(round);
  }

  // Padding reads pixel 0 and discards it, which costs less than a branch.
  __device__ const Real* address(int round, int first) const {
    return x_ + first + half() * kLength + uint64_t(max(sources_[round], 0)) * uint32_t(channels_);
  }

  __device__ Maps read_maps(int first) const {
    const int own = (image_ * channels_ + first + half() * kLength) / 2;
    Maps maps;
#pragma unroll
    for (int i = 0; i < kLength / 2; ++i)
      maps.pairs[i] = ((const Vector<Affine, 2>*)input_.norm)[own + i];
    return maps;
  }

  __device__ Values fetch(int first) const {
    Values values{};
#pragma unroll
    for (int round = 0; round < kRounds; ++round)
      if (exists(round)) values.of_round[round] = load_and_prefetch(address(round, first));
    return values;
  }

  __device__ void copy(int base, int first, Barrier& barrier) const {
    barrier.copy_vec8s<kRounds>([&](int round) {
      return Vec8Copy{place(base, round, half()), address(round, first),
                      sources_[round] != kNowhere, exists(round)};
    });
    barrier.arrive_after_vec8s();
  }

  // In bfloat16, SiLU uses tanh.approx. That is half the work, and its error is below bfloat16's
  // precision.
  template <bool kActivate>
  __device__ static float mapped(float value, Affine map) {
    if constexpr (kActivate && kIsBFloat16<Real>) {
      const float halved = fmaf(value, 0.5f * map.scale, 0.5f * map.shift);
      return fmaf(halved, rough_tanh(halved), halved);
    }
    const float normalized = fmaf(value, map.scale, map.shift);
    return kActivate ? silu_of(normalized) : normalized;
  }

  template <bool kActivate>
  __device__ void store(int base, const Values& values, const Maps& maps) const {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (!exists(round)) continue;
      const bool is_padding = sources_[round] == kNowhere;
      const auto value = [&](int k) {
        const float loaded = value_in<Real>(values.of_round[round].values, k);
        return mapped<kActivate>(loaded, maps.pairs[k / 2].values[k % 2]);
      };
      Vec words;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if constexpr (kIsFloat32<Real>)
          words.values[i] = __float_as_int(value(i));
        else
          words.values[i] = round_pair(Real{}, value(2 * i), value(2 * i + 1));
        if (is_padding) words.values[i] = 0;
      }
      *(Vec*)place(base, round, half()) = words;
    }
  }

  const Input<Real> input_;
  const int channels_, width_;
  const Real* x_;
  int image_;
  int sources_[kRounds];
  Values ahead_;
};
