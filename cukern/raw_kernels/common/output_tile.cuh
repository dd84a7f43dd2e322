// Maps this thread's accumulators to addresses in the output, whose channels are the tile's
// columns in shuffled order. Epilogues use it to add a bias or a tensor, and to store the tile.
#pragma once
#include "common/k_chunk.cuh"

// A thread holds a tile's columns in pairs. Where those are the result's last axis, the rows of the
// panel that makes them are shuffled so that it holds runs of kRun neighbors instead.
template <class Real, int kWidth>
constexpr int kRun = kWidth / 4 < kFullVector<Real> ? kWidth / 4 : kFullVector<Real>;

// The row of a panel's source that a thread's column j stands for. A run of 2 shuffles nothing.
__device__ inline int unshuffled(int j, int run, int quad_lane = threadIdx.x % 4) {
  return j / run * 4 * run + quad_lane * run + j % run;
}

// The row of its source that goes to a panel's row `place`.
__device__ inline int source_row(int place, int run) {
  return unshuffled(place / 8 * 2 + place % 2, run, place / 2 % 4);
}

template <class Real, int kSlabs, int kWidth>
struct OutputTile {
  using Sums = Tile<Part<Real>, kSlabs, kWidth>;
  static constexpr int kLength = kRun<Real, kWidth>;

  int first_channel;
  int channels;  // From the first to the end of its group, which may be past the tile's.
  int64_t channel_step;
  bool aligned;                  // Whether the group's size is a multiple of kLength.
  int64_t offsets[Sums::kRows];  // Of each row's channel 0, or kNowhere.

  // Adds values[channel] to every row.
  template <class Value>
  __device__ void add_to_channels(Sums& sums, const Value* values) const {
#pragma unroll
    for (int j = 0; j < Sums::kColumns; j += kLength) {
      const int column = unshuffled(j, kLength);
      const Value* first = values + first_channel + column;
      const auto run = aligned ? read_run<kLength, true>(first, 1, channels - column)
                               : read_run<kLength, false>(first, 1, channels - column);
#pragma unroll
      for (int i = 0; i < Sums::kRows; ++i) add_run(sums, i, j, run);
    }
  }

  // Adds a tensor that is laid out as the output is.
  __device__ void add(Sums& sums, const Real* tensor) const {
    for_runs([&](auto whole, int i, int j, int64_t offset, int count) {
      if constexpr (whole.kValue) {
        constexpr int kWords = kLength * sizeof(Real) / 4;
        const auto run = read_run<kWords, true>((const uint32_t*)(tensor + offset), 1, count);
#pragma unroll
        for (int k = 0; k < kLength; ++k) sums(i, j + k) += value_in<Real>(run.values, k);
      } else {
        add_run(sums, i, j, read_run<kLength, false>(tensor + offset, channel_step, count));
      }
    });
  }

  template <class Stored>
  __device__ void store(Sums& sums, Stored* tensor) const {
    constexpr bool kHasRoom = !kIsSplit<Real> || kSlabs * kWidth <= 128;  // In its registers.
    if constexpr (kHasRoom && kLength == kFullVector<Stored>)
      if (!aligned && channel_step == 1) return store_unaligned(sums, tensor);
    for_runs([&](auto whole, int i, int j, int64_t offset, int count) {
      const auto run = round_run<Stored, kLength>([&](int k) { return sums(i, j + k); });
      write_run<whole.kValue>(tensor + offset, channel_step, count, run);
    });
  }

 private:
  // Runs that are not aligned would go value by value, each to a sector of its own. So the warp
  // first trades words, until each half of it has 64 neighboring bytes of one row.
  template <class Stored>
  __device__ void store_unaligned(Sums& sums, Stored* tensor) const {
    constexpr int kInWord = 4 / sizeof(Stored);
    const int lane = lane_index(), own = lane % 16 * kInWord;
#pragma unroll
    for (int i = 0; i < Sums::kRows; ++i) {
      int64_t rows[4];
#pragma unroll
      for (int k = 0; k < 4; ++k) rows[k] = __shfl_sync(kWholeWarp, offsets[i], lender(k));
#pragma unroll
      for (int j = 0; j < Sums::kColumns; j += kLength) {
        if (4 * j >= channels) break;
        // A float stays one: as bits, the compiler would move the sums between products.
        const auto word = [&](int k) {
          if constexpr (kInWord == 1)
            return sums(i, j + k);
          else
            return round_pair(Stored{}, sums(i, j + 2 * k), sums(i, j + 2 * k + 1));
        };
        decltype(word(0)) words[4] = {word(0), word(1), word(2), word(3)};
        swap_words(words, lane / 8);
#pragma unroll
        for (int k = 0; k < 4; ++k)
          words[k] = __shfl_sync(kWholeWarp, words[k], lender(k ^ lane % 4));
        swap_words(words, lane % 4);
#pragma unroll
        for (int k = 0; k < 4; ++k)
          write_word(tensor + rows[k] + first_channel + own + 4 * j,
                     rows[k] == kNowhere ? 0 : channels - own - 4 * j, words[k]);
      }
    }
    __syncwarp();  // add() may read what another lane has written.
  }

  // The lane whose run has this lane's word number k.
  __device__ static int lender(int k) { return 8 * k + lane_index() / 4; }

  // Moves word k to k ^ bits.
  template <class Word>
  __device__ static void swap_words(Word (&words)[4], int bits) {
#pragma unroll
    for (int bit = 1; bit < 4; bit *= 2) {
      const Word old[4] = {words[0], words[1], words[2], words[3]};
#pragma unroll
      for (int k = 0; k < 4; ++k) words[k] = bits & bit ? old[k ^ bit] : old[k];
    }
  }

  template <class Value>
  __device__ static void add_run(Sums& sums, int i, int j, const Vector<Value, kLength>& run) {
#pragma unroll
    for (int k = 0; k < kLength; ++k) sums(i, j + k) += promote(run.values[k]);
  }

  template <class Visit>
  __device__ void for_runs(Visit visit) const {
    const auto visit_all = [&](auto whole, int64_t step) {
#pragma unroll
      for (int i = 0; i < Sums::kRows; ++i) {
        const int own = unshuffled(0, kLength), left = offsets[i] == kNowhere ? 0 : channels - own;
        const int64_t offset = offsets[i] + (first_channel + own) * step;
#pragma unroll
        for (int j = 0; j < Sums::kColumns; j += kLength)
          visit(whole, i, j, offset + 4 * j * step, left - 4 * j);
      }
    };
    if (aligned && channel_step == 1)
      visit_all(Constant<true>{}, 1);
    else
      visit_all(Constant<false>{}, channel_step);
  }
};
