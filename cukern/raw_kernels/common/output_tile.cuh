// Maps this thread's accumulators to addresses in the output, whose channels are the tile's
// columns in shuffled order. Epilogues use it to add a bias or a tensor, and to store the tile.
#pragma once
#include "common/activation.cuh"
#include "common/k_chunk.cuh"

// A thread holds a tile's columns in pairs, which would make for narrow stores. So where the
// columns are the output's last axis, packing shuffles the rows of B, and a thread holds vectors of
// this many neighboring channels instead.
template <class Real, int kTileN>
constexpr int kOutputVector = kTileN / 4 < kFullVector<Real> ? kTileN / 4 : kFullVector<Real>;

// The channel that a thread's accumulator column j holds, with vectors of this `length`. A length
// of 2 shuffles nothing.
__device__ inline int unshuffled(int j, int length, int quad_lane = threadIdx.x % 4) {
  return j / length * 4 * length + quad_lane * length + j % length;
}

// The row of the unpacked B that goes to row `place` of a panel.
__device__ inline int source_row(int place, int length) {
  return unshuffled(place / 8 * 2 + place % 2, length, place / 2 % 4);
}

template <class Real, int kAtomsM, int kTileN>
struct OutputTile {
  using Accumulators = Tile<MmaType<Real>, kAtomsM, kTileN>;
  static constexpr int kLength = kOutputVector<Real, kTileN>;

  int first_channel;
  int channels;  // From first_channel to the end of its group, which may be past the tile.
  int64_t channel_stride;
  bool aligned;                          // Whether the group's size is a multiple of kLength.
  int64_t offsets[Accumulators::kRows];  // Of each row's channel 0, or kNowhere.

  // Adds values[channel] to every row.
  template <class Value>
  __device__ void add_to_channels(Accumulators& acc, const Value* values) const {
#pragma unroll
    for (int j = 0; j < Accumulators::kColumns; j += kLength) {
      const int column = unshuffled(j, kLength);
      const Value* first = values + first_channel + column;
      const auto vec = aligned ? load_vector<kLength, true>(first, 1, channels - column)
                               : load_vector<kLength, false>(first, 1, channels - column);
#pragma unroll
      for (int i = 0; i < Accumulators::kRows; ++i) add_vector(acc, i, j, vec);
    }
  }

  __device__ void activate(Accumulators& acc, const Activation<float>& activation) const {
    if (activation.is_identity()) return;
#pragma unroll
    for (int j = 0; j < Accumulators::kColumns; ++j) {
      const int column = unshuffled(j, kLength);
      const auto own = activation.of(first_channel + column, column < channels);
#pragma unroll
      for (int i = 0; i < Accumulators::kRows; ++i) acc(i, j) = activation(acc(i, j), own);
    }
  }

  // Adds a tensor that is laid out as the output is.
  __device__ void add(Accumulators& acc, const Real* tensor) const {
    for_vectors([&](auto whole, int i, int j, int64_t offset, int count) {
      if constexpr (whole.kValue) {
        constexpr int kWords = kLength * sizeof(Real) / 4;
        const auto vec = load_vector<kWords, true>((const uint32_t*)(tensor + offset), 1, count);
#pragma unroll
        for (int k = 0; k < kLength; ++k) acc(i, j + k) += value_in<Real>(vec.values, k);
      } else {
        add_vector(acc, i, j, load_vector<kLength, false>(tensor + offset, channel_stride, count));
      }
    });
  }

  template <class Stored>
  __device__ void store(Accumulators& acc, Stored* tensor) const {
    constexpr bool kHasSpareRegisters = !kIsFloat32<Real> || kAtomsM * kTileN <= 128;
    if constexpr (kHasSpareRegisters && kLength == kFullVector<Stored>)
      if (!aligned && channel_stride == 1) return store_unaligned(acc, tensor);
    for_vectors([&](auto whole, int i, int j, int64_t offset, int count) {
      const auto vec = round_vector<Stored, kLength>([&](int k) { return acc(i, j + k); });
      store_vector<whole.kValue>(tensor + offset, channel_stride, count, vec);
    });
  }

 private:
  // Unaligned vectors would be stored value by value, each to a different sector. So the warp first
  // transposes words with shuffles, until each half-warp holds 64 contiguous bytes of one row.
  template <class Stored>
  __device__ void store_unaligned(Accumulators& acc, Stored* tensor) const {
    constexpr int kInWord = 4 / sizeof(Stored);
    const int lane = lane_index(), own = lane % 16 * kInWord;
#pragma unroll
    for (int i = 0; i < Accumulators::kRows; ++i) {
      int64_t rows[4];
#pragma unroll
      for (int k = 0; k < 4; ++k) rows[k] = __shfl_sync(kWholeWarp, offsets[i], source_lane(k));
#pragma unroll
      for (int j = 0; j < Accumulators::kColumns; j += kLength) {
        if (4 * j >= channels) break;
        // Keep floats as floats. Cast to bits, the compiler would move the accumulators between
        // products.
        const auto word = [&](int k) {
          if constexpr (kInWord == 1)
            return acc(i, j + k);
          else
            return round_pair(Stored{}, acc(i, j + 2 * k), acc(i, j + 2 * k + 1));
        };
        decltype(word(0)) words[4] = {word(0), word(1), word(2), word(3)};
        swap_words(words, lane / 8);
#pragma unroll
        for (int k = 0; k < 4; ++k)
          words[k] = __shfl_sync(kWholeWarp, words[k], source_lane(k ^ lane % 4));
        swap_words(words, lane % 4);
#pragma unroll
        for (int k = 0; k < 4; ++k)
          store_word(tensor + rows[k] + first_channel + own + 4 * j,
                     rows[k] == kNowhere ? 0 : channels - own - 4 * j, words[k]);
      }
    }
    __syncwarp();  // add() may read what another lane has written.
  }

  // The lane that holds this lane's word k before the transpose.
  __device__ static int source_lane(int k) { return 8 * k + lane_index() / 4; }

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
  __device__ static void add_vector(Accumulators& acc, int i, int j,
                                    const Vector<Value, kLength>& vec) {
#pragma unroll
    for (int k = 0; k < kLength; ++k) acc(i, j + k) += promote(vec.values[k]);
  }

  // Calls visit(aligned, i, j, offset, count) for each vector of the thread's accumulators: row i,
  // columns from j. `count` is the number of channels left from there.
  template <class Visit>
  __device__ void for_vectors(Visit visit) const {
    const auto visit_all = [&](auto whole, int64_t step) {
#pragma unroll
      for (int i = 0; i < Accumulators::kRows; ++i) {
        const int own = unshuffled(0, kLength), left = offsets[i] == kNowhere ? 0 : channels - own;
        const int64_t offset = offsets[i] + (first_channel + own) * step;
#pragma unroll
        for (int j = 0; j < Accumulators::kColumns; j += kLength)
          visit(whole, i, j, offset + 4 * j * step, left - 4 * j);
      }
    };
    if (aligned && channel_stride == 1)
      visit_all(Constant<true>{}, 1);
    else
      visit_all(Constant<false>{}, channel_stride);
  }
};
