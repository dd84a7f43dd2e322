// The layout of a matrix that is packed as the operand B of tile products, so that one bulk copy
// loads any K chunks of a line.
//
// A panel's Vec8s are laid out as [K chunk][2][tap][row], and padded with zeros. Only a
// convolution's weight has more than one tap. In float32, each line of four K chunks starts with
// its LineScales. Its values are divided by a power of two for each row, and then by one for each
// k. So neither a dim filter nor a channel in small units loses bits. The values that are still too
// small go to a second array of the same size, which follows the last panel.
#pragma once
#include "common/k_chunk.cuh"

// Offsets and sizes count Vec8s.
template <bool kScaled>
struct Panel {
  int width;
  int taps;
  int k_chunks;

  __device__ static constexpr int scales_size(int width) {
    return kScaled ? (ceil_div(width, 32) + 2) * kLineVec8s : 0;
  }
  __device__ int64_t chunk_size() const { return int64_t(2 * width) * taps; }
  __device__ int lines() const { return ceil_div(k_chunks, kLineChunks); }
  __device__ int64_t size() const {
    return lines() * int64_t(scales_size(width)) + k_chunks * chunk_size();
  }

  // What pack_panels() takes for this many.
  __device__ int64_t packed_size(int64_t panels) const { return (1 + kScaled) * panels * size(); }

  __device__ int64_t chunk(int k_chunk) const {
    return (k_chunk / kLineChunks + 1) * int64_t(scales_size(width)) + k_chunk * chunk_size();
  }
  // Those of the line that holds this chunk.
  __device__ int64_t scales(int k_chunk) const {
    return chunk(k_chunk / kLineChunks * kLineChunks) - scales_size(width);
  }
};
