// Packs matrices as the operand B of tile products, so that one bulk copy loads any K chunks of a
// line.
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

// The whole grid calls this. read(panel, row, tap, K chunk) gives a KChunk, which is stored as it
// is.
template <class Real, class Read>
__device__ inline void copy_panels(int64_t panels, Panel<false> layout, Read read,
                                   uint16_t* packed) {
  const int64_t half = layout.chunk_size() / 2;
  for (const int64_t item : grid_stride(panels * layout.k_chunks * half)) {
    Unravel index{item};
    const int tap = index.next(layout.taps), row = index.next(layout.width);
    auto* to =
        (Vec8<MmaType<Real>>*)packed + 2 * index.rest * half + int64_t(tap) * layout.width + row;
    const int k_chunk = index.next(layout.k_chunks);
    read(index.rest, row, tap, k_chunk).store(to, to + half);
  }
}

// Scales and splits one line of a float32 panel. The whole block calls it, and reads the line three
// times: for the rows' scales, for those of each k, and to store it. Small values take a fourth.
class LineSplitter {
 public:
  __device__ LineSplitter(Panel<true> layout, int first_chunk)
      : layout_(layout), first_chunk_(first_chunk) {}

  // The panel starts at Vec8 number `first` of `packed`, and its small values at `first_small`.
  template <class Read>
  __device__ void run(Read read, Vec8<Half>* packed, int64_t first, int64_t first_small) {
    for (int i = threadIdx.x; i < sizeof(Storage) / 4; i += blockDim.x) ((int*)&storage_)[i] = 0;
    __syncthreads();
    for_chunks(read, [&](KChunk<float> values, int row, int, int) {
      int largest = 0;
#pragma unroll
      for (int k = 0; k < 8; ++k) largest = max(largest, finite_size(values[k]));
      atomicMax(largest_ + row, largest);
    });
    common_factor_ = find_common_factor();
    for_chunks(read, [&](KChunk<float> values, int row, int, int chunk) {
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        const int largest = max_warp(finite_size(values[k] * row_scale(row).factor()));
        if (lane_index() == k) atomicMax(largest_ + kMostRows + 8 * chunk + k, largest);
      }
    });
    store_parts(read, packed + first);
    first_small += layout_.chunk(first_chunk_);
    store_scales((float*)(packed + first + layout_.scales(first_chunk_)), first_small);
    if (storage_.small.marks) store_small(read, (float*)(packed + first_small));
    __syncthreads();
  }

 private:
  static constexpr int kMostRows = 256, kLineK = 8 * kLineChunks;

  template <class Read>
  __device__ void store_parts(Read read, Vec8<Half>* panel) const {
    SmallValues& small = storage_.small;
    for_chunks(read, [&](KChunk<float> values, int row, int tap, int chunk) {
      uint32_t marks = 0;
      bool has_gap = false;
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        const float value = scaled(values[k], row, 8 * chunk + k);
        const bool is_small = fabsf(value) < Scale::kSmall;
        marks |= uint32_t(is_small && values[k] != 0) << (8 * chunk + k);
        has_gap |= is_small && k_scale(8 * chunk + k) != 0;
        values[k] = is_small ? 0 : value;
      }
      if (marks)
        atomicOr(&small.marks, marks), atomicOr(small.tap_marks + tap % small.kTapSlots, marks);
      if (__ballot_sync(kWholeWarp, has_gap && largest_[row]) && lane_index() == 0)
        atomicMax(&small.has_gaps, 1);
      auto* high = panel + layout_.chunk(first_chunk_ + chunk) + int64_t(tap) * layout_.width + row;
      store_split([&](int k) { return values[k]; }, high, high + layout_.chunk_size() / 2);
    });
  }

  template <class Read>
  __device__ void store_small(Read read, float* line) const {
    const auto marks_of = [&](int chunk) { return storage_.small.marks >> 8 * chunk & 0xff; };
    const auto read_if_marked = [&](int row, int tap, int k_chunk) {
      return marks_of(k_chunk - first_chunk_) ? read(row, tap, k_chunk) : KChunk<float>{};
    };
    for_chunks(read_if_marked, [&](KChunk<float> values, int row, int tap, int chunk) {
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        if (!(marks_of(chunk) >> k & 1)) continue;
        const bool is_small = fabsf(scaled(values[k], row, 8 * chunk + k)) < Scale::kSmall;
        const int64_t of_tap = int64_t(8 * chunk + k) * layout_.taps + tap;
        line[of_tap * layout_.width + place_of_scale(row)] = is_small ? values[k] : 0;
      }
    });
  }

  __device__ float scaled(float value, int row, int k) const {
    return value * row_scale(row).factor() * (k_scale(k) ? inverse_power(k_scale(k)) : 0);
  }

  // The bits of a magnitude, which order as it does. Infinities and NaN set no scale.
  __device__ static int finite_size(float value) {
    const int size = __float_as_int(value) & 0x7fffffff;
    return size < 0x7f800000 ? size : 0;
  }

  // If every row is huge, as when one k holds a fill value, they leave most of that to the scales
  // of their k. The other k would otherwise get scales so small that A underflows.
  __device__ float find_common_factor() const {
    int least = 0x7f000000;
    for (int row = lane_index(); row < layout_.width; row += kWarpSize)
      if (largest_[row]) least = min(least, largest_[row]);
    return inverse_power<32>(fmaxf(power_below(__int_as_float(-max_warp(-least))), 0x1p32f));
  }

  // A row too large for its own scale also leaves the rest to those of its k.
  __device__ Scale row_scale(int row) const {
    return Scale::of(__int_as_float(largest_[row]) * common_factor_, Scale::kGreatestRight);
  }

  // It is 0 where B has only zeros, so that A's values there set no scale.
  __device__ float k_scale(int k) const {
    return power_below(__int_as_float(largest_[kMostRows + k]) * 0x1p-14f);
  }

  __device__ void store_scales(float* scales, int64_t first_small) const {
    const int rows = 32 * ceil_div(layout_.width, 32);
    for (int i = threadIdx.x; i < rows + kLineK; i += blockDim.x)
      if (i < rows)
        scales[place_of_scale(i)] = row_scale(i).undo_right();
      else
        scales[i] = k_scale(i - rows);
    if (threadIdx.x > 0) return;
    SmallValues& small = *(SmallValues*)(scales + rows + kLineK) = storage_.small;
    small.first = first_small, small.pitch = layout_.taps * layout_.width / 4;
  }

  // Calls visit(values, row, tap, K chunk), and then waits for the block. A warp's lanes have the
  // same K chunk, and those past the end repeat the last item.
  template <class Read, class Visit>
  __device__ void for_chunks(Read read, Visit visit) const {
    const uint32_t chunks = min(layout_.k_chunks - first_chunk_, kLineChunks), taps = layout_.taps;
    const uint32_t items = taps * layout_.width, turns = chunks * ceil_div(items, 32u);
    for (uint32_t turn = threadIdx.x / kWarpSize; turn < turns; turn += blockDim.x / kWarpSize) {
      const uint32_t item = min(turn / chunks * kWarpSize + lane_index(), items - 1);
      const int row = item / taps, tap = item % taps, chunk = turn % chunks;
      visit(read(row, tap, first_chunk_ + chunk), row, tap, chunk);
    }
    __syncthreads();
  }

  struct Storage {
    int largest[kMostRows + kLineK];
    SmallValues small;
  };

  const Panel<true> layout_;
  const int first_chunk_;
  Storage& storage_ = block_shared<Storage>();
  int* const largest_ = storage_.largest;
  float common_factor_;
};

// The same as copy_panels(), but float32 is split. The panels start at Vec8 number `first`.
template <class Real, class Read>
__device__ inline void pack_panels(int64_t panels, Panel<kIsFloat32<Real>> layout, Read read,
                                   uint16_t* packed, int64_t first = 0) {
  if constexpr (kIsFloat32<Real>) {
    for (int64_t item = blockIdx.x; item < panels * layout.lines(); item += gridDim.x) {
      Unravel index{item};
      LineSplitter splitter(layout, index.next(layout.lines()) * kLineChunks);
      const int64_t panel = index.rest;
      splitter.run([&](int row, int tap, int k_chunk) { return read(panel, row, tap, k_chunk); },
                   (Vec8<Half>*)packed, first + panel * layout.size(),
                   first + (panels + panel) * layout.size());
    }
  } else {
    copy_panels<Real>(panels, layout, read, packed + 8 * first);
  }
}
