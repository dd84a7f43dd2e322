// What pooling and its gradients share. A thread owns a vector of channels of one output.
#pragma once
#include "common/vectors.cuh"
#include "sparse/maps/tiled_map.cuh"

enum Pooling { kMean, kMax, kMaxWithZero };

// A row of the bands.
struct Member {
  const int *rows, *masks;
  BandLayout layout;
  int band, place;

  __device__ int64_t output() const { return rows[layout.outputs(band) + place]; }

  template <class Visit>
  __device__ void for_inputs(Visit visit) const {
    for (int word = 0; word * kWordTaps < layout.taps; ++word)
      for (uint32_t left = masks[layout.mask(band, word, place)]; left; left &= left - 1) {
        const int64_t input = rows[layout.rows(band, word * kWordTaps + __ffs(left) - 1) + place];
        if (input != kNowhere) visit(input);
      }
  }
};

// Calls visit(member, first channel) for each kLength channels of each output.
template <int kLength, class Visit>
__device__ inline void for_members(const int* rows, const int* masks, const int* turns, int outputs,
                                   int channels, BandLayout layout, Visit visit) {
  const int64_t places = int64_t(ceil_div(outputs, kBandRows)) * kBandRows;
  for (const int64_t item : grid_stride(places * (channels / kLength))) {
    Digits digits{item};
    const int channel = digits.next(channels / kLength) * kLength, place = digits.next(kBandRows);
    const Member member{rows, masks, layout, turns[digits.rest], place};
    if (member.output() != kNowhere) visit(member, channel);
  }
}
