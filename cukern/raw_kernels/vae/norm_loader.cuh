// Brings a halo of a channels-last image into shared memory, through GroupNorm and SiLU if asked:
// once a pixel and not once a tap. The zeros of the padding stay zeros.
//
// Two lanes take a pixel's unit, so a thread has the same channels in all of its pixels. It loads
// the next stage's values before it works on the present ones.
#pragma once
#include "functional/activation.cuh"
#include "functional/conv/loader.cuh"

// GroupNorm with its statistics known is value * scale + shift.
struct alignas(8) Affine {
  float scale, shift;
};

template <class Real>
struct Input {
  const Real* x;
  const Affine* norm;  // [image][channel], or null.
  bool activate;
};

// The Convolution's input steps count pixels.
template <class Real, class Window>
class NormLoader {
 public:
  using Layout = WindowLoader<Real, Window>;
  using Shared = typename Layout::Shared;
  static constexpr int kVec8s = Layout::kVec8s;
  static constexpr int kKeptRegisters = 120;

  __device__ NormLoader(Input<Real> input, const Convolution& conv)
      : input_(input), channels_(conv.channels), width_(conv.across.size) {}

  __device__ bool copies() const { return !kIsSplit<Real> && !input_.norm; }

  __device__ static Operand operand(int slot, Patch patch, int unit) {
    return Layout::operand(slot, patch, unit);
  }

  // Most windows lie inside their image, where the first pixel gives all the others.
  __device__ void aim(const Window& window, int) {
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
    image_ = window.image();
    ahead_ = copies() ? Values{} : fetch(0);
  }

  // Loads return in order, so nothing that this stage needs may come after the next one's.
  template <class Claim>
  __device__ void load(int slot, int first, int count, Claim claim) {
    if constexpr (!kIsSplit<Real>)
      if (copies()) return copy(slot, first, claim());
    const Maps maps = read_maps(first);
    Barrier& barrier = claim();
    const Values values = ahead_;
    if (count > kUnitDepth<Real>) ahead_ = fetch(first + kUnitDepth<Real>);
    if (input_.activate)
      store<true>(slot, values, maps);
    else
      store<false>(slot, values, maps);
    barrier.arrive_after_stores();
  }

 private:
  static constexpr int kLength = kFullVector<Real>;
  static constexpr int kRoundPixels = kWarpgroupSize / 2;
  static constexpr int kRounds = ceil_div(Window::kPixels, kRoundPixels);
  using Run = Vector<uint32_t, 4>;

  struct Values {
    Run of_round[kRounds];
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
  __device__ static Shared* place(int slot, int round, int plane) {
    return (Shared*)dynamic_shared() + slot + plane * Layout::kPlane + pixel(round);
  }

  // The padding reads pixel 0, which costs less than a branch.
  __device__ const Real* address(int round, int first) const {
    return input_.x + first + half() * kLength +
           uint64_t(max(sources_[round], 0)) * uint32_t(channels_);
  }

  __device__ Maps read_maps(int first) const {
    const int own = (image_ * channels_ + first + half() * kLength) / 2;
    Maps maps;
#pragma unroll
    for (int i = 0; i < kLength / 2; ++i)
      maps.pairs[i] = input_.norm ? ((const Vector<Affine, 2>*)input_.norm)[own + i]
                                  : Vector<Affine, 2>{{{1, 0}, {1, 0}}};
    return maps;
  }

  __device__ Values fetch(int first) const {
    Values values{};
#pragma unroll
    for (int round = 0; round < kRounds; ++round)
      if (exists(round)) values.of_round[round] = read_ahead(address(round, first));
    return values;
  }

  __device__ void copy(int slot, int first, Barrier& barrier) const {
#pragma unroll
    for (int round = 0; round < kRounds; ++round)
      if (exists(round))
        barrier.copy_vec8(place(slot, round, half()), address(round, first),
                          sources_[round] != kNowhere);
    barrier.arrive_after_vec8s();
  }

  // bfloat16 keeps too few bits to tell the rough SiLU, which is half the work, from the exact one.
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
  __device__ void store(int slot, const Values& values, const Maps& maps) const {
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
      if (!exists(round)) continue;
      const bool is_padding = sources_[round] == kNowhere;
      const auto value = [&](int k) {
        return mapped<kActivate>(value_in<Real>(values.of_round[round].values, k),
                                 maps.pairs[k / 2].values[k % 2]);
      };
      if constexpr (kIsSplit<Real>) {
        using Words = Vector<uint32_t, 2>;
        const SplitPair early = split_pair(value(0), value(1)),
                        late = split_pair(value(2), value(3));
        ((Words*)place(slot, round, 0))[half()] =
            is_padding ? Words{} : Words{{early.high, late.high}};
        ((Words*)place(slot, round, 1))[half()] =
            is_padding ? Words{} : Words{{early.low, late.low}};
      } else {
        Run words;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          const uint32_t pair = round_pair(Real{}, value(2 * i), value(2 * i + 1));
          words.values[i] = is_padding ? 0 : pair;
        }
        *(Run*)place(slot, round, half()) = words;
      }
    }
  }

  const Input<Real> input_;
  const int channels_, width_;
  int image_;
  int sources_[kRounds];
  Values ahead_;
};
