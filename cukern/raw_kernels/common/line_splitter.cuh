// Scales and splits one line of a float32 Panel. The whole block calls it, and reads the line three
// times: for the rows' scales, for those of each k, and to store it. Small values take a fourth.
#pragma once
#include "common/panels.cuh"

class LineSplitter {
 public:
  __device__ LineSplitter(Panel<true> layout, int first_chunk)
      : layout_(layout), first_chunk_(first_chunk) {}

  // The panel starts at Vec8 number `first` of `packed`, and its small values at `first_small`.
  template <class Read>
  __device__ void run(Read read, Vec8<Half>* packed, int64_t first, int64_t first_small) {
    for (int i = threadIdx.x; i < sizeof(Storage) / 4; i += blockDim.x) ((int*)&found_)[i] = 0;
    __syncthreads();
    find_scales(read);
    store_parts(read, packed + first);
    find_gaps();
    first_small += layout_.chunk(first_chunk_);
    store_scales((float*)(packed + first + layout_.scales(first_chunk_)), first_small);
    if (found_.small.marks) store_small(read, (float*)(packed + first_small));
    __syncthreads();
  }

 private:
  static constexpr int kMostRows = 256, kLineK = 8 * kLineChunks;
  // With more taps than this, nearly every line has a gap, and their sums could overflow.
  static constexpr int kMostSearchedTaps = 25;

  struct Place {
    int row, tap, chunk;
    bool is_repeat;
  };

  // The scaled magnitudes in one row of a K chunk, over all taps.
  struct Spread {
    int sum;             // Rounded up.
    uint32_t not_least;  // The complement of the least one's bits.
  };

  // Magnitudes are stored as their bits, which order as they do.
  struct Storage {
    int row_largest[kMostRows], k_largest[kLineK];
    Spread spreads[kLineChunks][kMostRows];
    SmallValues small;
  };

  // Infinities and NaN set no scale.
  __device__ static int finite_size(float value) {
    const int size = __float_as_int(value) & 0x7fffffff;
    return size < 0x7f800000 ? size : 0;
  }

  template <class Read>
  __device__ void find_scales(Read read) {
    for_chunks(read, [&](KChunk<float> values, Place at) {
      int largest = 0;
#pragma unroll
      for (int k = 0; k < 8; ++k) largest = max(largest, finite_size(values[k]));
      atomicMax(found_.row_largest + at.row, largest);
    });
    common_factor_ = find_common_factor();
    for_chunks(read, [&](KChunk<float> values, Place at) {
      const float factor = row_scale(at.row).factor();
#pragma unroll
      for (int k = 0; k < 8; ++k) {
        const int largest = max_warp(finite_size(values[k] * factor));
        if (lane_index() == k) atomicMax(found_.k_largest + 8 * at.chunk + k, largest);
      }
    });
  }

  // If every row is huge, as when one k holds a fill value, they leave most of that to the scales
  // of their k. The other k would otherwise get scales so small that A underflows.
  __device__ float find_common_factor() const {
    int least = 0x7f000000;
    for (int row = lane_index(); row < layout_.width; row += kWarpSize)
      if (found_.row_largest[row]) least = min(least, found_.row_largest[row]);
    return inverse_power<32>(fmaxf(power_below(__int_as_float(-max_warp(-least))), 0x1p32f));
  }

  // A row too large for its own scale also leaves the rest to those of its k.
  __device__ Scale row_scale(int row) const {
    const float largest = __int_as_float(found_.row_largest[row]);
    return Scale::of(largest * common_factor_, Scale::kGreatestRight);
  }

  // Brings the largest magnitude to the top of float16's range. It is 0 where B has only zeros, so
  // that A's values there set no scale.
  __device__ float k_scale(int k) const {
    return power_below(__int_as_float(found_.k_largest[k]) * 0x1.004p-15f);
  }

  __device__ float scaled(float value, int row, int k) const {
    return value * row_scale(row).factor() * (k_scale(k) ? inverse_power(k_scale(k)) : 0);
  }

  // Whether a scaled value's parts would keep under 21 bits. Tensor cores also cut the products of
  // a subnormal high part short.
  __device__ static bool loses_bits(float value) {
    const float size = fabsf(value);
    if (!(size < Scale::kSmall)) return false;
    const auto [high, low] = split_pair(size, 0);
    const float error = size - value_in<Half>(&high, 0) - value_in<Half>(&low, 0);
    return size < 0x1p-14f || fabsf(error) > size * 0x1p-21f;
  }

  template <class Read>
  __device__ void store_parts(Read read, Vec8<Half>* panel) const {
    for_chunks(read, [&](KChunk<float> values, Place at) {
      uint32_t marks = 0;
      float sum = 0, least = infinity();
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int k = 8 * at.chunk + i;
        float value = scaled(values[i], at.row, k);
        if (values[i] != 0 && loses_bits(value)) marks |= 1u << k, value = 0;
        sum += fabsf(value), least = fminf(least, k_scale(k) ? fabsf(value) : least);
        values[i] = value;
      }
      SmallValues& small = found_.small;
      if (marks)
        atomicOr(&small.marks, marks), atomicOr(small.tap_marks + at.tap % small.kTapSlots, marks);
      if (layout_.taps <= kMostSearchedTaps && !at.is_repeat) {
        Spread& spread = found_.spreads[at.chunk][at.row];
        atomicAdd(&spread.sum, int(ceilf(fminf(sum, 0x1p19f))));
        atomicMax(&spread.not_least, ~uint32_t(__float_as_int(least)));
      }
      auto* high = panel + layout_.chunk(first_chunk_ + at.chunk) +
                   (int64_t(at.tap) * layout_.width + at.row);
      store_split([&](int k) { return values[k]; }, high, high + layout_.chunk_size() / 2);
    });
  }

  // In one pass, each small value of A errs by 2^-25, and its largest is at least 2^14. So a row of
  // B has no gap if the sum of its magnitudes is at most 2^19 times the least.
  __device__ void find_gaps() const {
    const auto is_gap = [](Spread spread) {
      return spread.sum > __int_as_float(~spread.not_least) * 0x1p19f;
    };
    uint32_t gaps = layout_.taps > kMostSearchedTaps ? ~0u : 0;
    for (int row = threadIdx.x; row < layout_.width; row += blockDim.x) {
      Spread line{};
#pragma unroll
      for (int chunk = 0; chunk < kLineChunks; ++chunk) {
        const Spread own = found_.spreads[chunk][row];
        gaps |= is_gap(own) << chunk;
        line = {line.sum + own.sum, max(line.not_least, own.not_least)};
      }
      gaps |= is_gap(line) << kLineChunks;
      if (gaps) atomicOr(&found_.small.gaps, gaps);
    }
    __syncthreads();
  }

  __device__ void store_scales(float* scales, int64_t first_small) const {
    const int rows = 32 * ceil_div(layout_.width, 32);
    for (int i = threadIdx.x; i < rows + kLineK; i += blockDim.x)
      if (i < rows)
        scales[place_of_scale(i)] = row_scale(i).undo_right();
      else
        scales[i] = k_scale(i - rows);
    if (threadIdx.x > 0) return;
    SmallValues& small = *(SmallValues*)(scales + rows + kLineK) = found_.small;
    small.first = first_small, small.pitch = layout_.taps * layout_.width / 4;
  }

  // Writes every row and tap of each marked k.
  template <class Read>
  __device__ void store_small(Read read, float* line) const {
    const SmallValues& small = found_.small;
    const auto read_if_marked = [&](int row, int tap, int k_chunk) {
      const uint32_t marks = small.tap_marks[tap % small.kTapSlots] >> 8 * (k_chunk - first_chunk_);
      return marks & 0xff ? read(row, tap, k_chunk) : KChunk<float>{};
    };
    for_chunks(read_if_marked, [&](KChunk<float> values, Place at) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int k = 8 * at.chunk + i;
        if (!(small.marks >> k & 1)) continue;
        float* rows = line + (int64_t(k) * layout_.taps + at.tap) * layout_.width;
        rows[place_of_scale(at.row)] = loses_bits(scaled(values[i], at.row, k)) ? values[i] : 0;
      }
    });
  }

  // Calls visit(values, their Place), and then waits for the block. A warp's lanes have the same K
  // chunk, and those past the end repeat the last item.
  template <class Read, class Visit>
  __device__ void for_chunks(Read read, Visit visit) const {
    const uint32_t chunks = min(layout_.k_chunks - first_chunk_, kLineChunks), taps = layout_.taps;
    const uint32_t items = taps * layout_.width, turns = chunks * ceil_div(items, 32u);
    for (uint32_t turn = threadIdx.x / kWarpSize; turn < turns; turn += blockDim.x / kWarpSize) {
      const uint32_t own = turn / chunks * kWarpSize + lane_index(), item = min(own, items - 1);
      const Place at{int(item / taps), int(item % taps), int(turn % chunks), own > item};
      visit(read(at.row, at.tap, first_chunk_ + at.chunk), at);
    }
    __syncthreads();
  }

  const Panel<true> layout_;
  const int first_chunk_;
  Storage& found_ = block_shared<Storage>();
  float common_factor_;
};
