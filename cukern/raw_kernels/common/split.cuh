// float32 on the tensor cores, as three float16 products.
//
// A value is scaled, and split into a high part, the nearest float16, and a low part, the float16
// nearest to the remainder. The terms high x high, high x low and low x high then carry 22 bits of
// a product. B is split when it is packed (see panels.cuh). A is split in registers, a few K chunks
// at a time, and each row has a scale of its own.
//
// Tensor cores truncate as they accumulate. So each such product starts from zero, with the small
// terms first, and is then unscaled and added to its total with rounding.
#pragma once
#include "common/reduce.cuh"
#include "common/scale.cuh"
#include "common/tile.cuh"

template <class Real>
constexpr bool kIsFloat32 = sizeof(Real) == 4;

// The type that the tensor cores are given for a Real.
template <class Real>
struct MmaTypeOf {
  using Type = Real;
};

template <>
struct MmaTypeOf<float> {
  using Type = Half;
};

template <class Real>
using MmaType = typename MmaTypeOf<Real>::Type;

// The high parts and the low parts of two scaled values, each as round_pair() gives them.
struct SplitPair {
  uint32_t high, low;
};

// Splits off the given high parts.
__device__ inline SplitPair split_pair(float first, float second, uint32_t high) {
  return {high,
          round_pair(Half{}, first - value_in<Half>(&high, 0), second - value_in<Half>(&high, 1))};
}

__device__ inline SplitPair split_pair(float first, float second) {
  return split_pair(first, second, round_pair(Half{}, first, second));
}

// Splits value(0) to value(7) into a Vec8 of high parts and one of low parts. An infinity
// is left to the low part. It then meets only high parts, so its products keep their signs.
template <class Value>
__device__ inline void store_split(Value value, Vec8<Half>* high, Vec8<Half>* low) {
  const auto finite = [](float scaled) { return fmaxf(fminf(scaled, 65504.f), -65504.f); };
  Vector<uint32_t, 4> highs, lows;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const float first = value(2 * i), second = value(2 * i + 1);
    const SplitPair pair =
        split_pair(first, second, round_pair(Half{}, finite(first), finite(second)));
    highs.values[i] = pair.high, lows.values[i] = pair.low;
  }
  *(Vector<uint32_t, 4>*)high = highs, *(Vector<uint32_t, 4>*)low = lows;
}

// Where the scale of a row of B is stored, so that a thread can read four of its own at a time.
__device__ inline int place_of_scale(int row) {
  return row / 16 * 16 + row % 8 / 2 * 4 + row / 8 % 2 * 2 + row % 2;
}

// Scale::undo_right() for each of the kRows rows of B, from Vec8 number `first` of shared memory
// on. A wider tile repeats them.
template <int kRows>
struct RowScales {
  int first;

  // Those for a thread's columns j to j + 3.
  __device__ Vector<float, 4> four(int j) const {
    const auto* own = (const Vector<float, 4>*)dynamic_shared() + first + int(threadIdx.x % 4);
    return own[j % (kRows / 4)];
  }
};

// A thread's part of one atom of A, for kChunks K chunks of eight values. As in the accumulators,
// it has two rows, and in each chunk the two values from k = 2 * (its lane in the quad) on.
template <int kChunks>
struct RowValues {
  float values[2][2 * kChunks];

  __device__ Scale scale(int i) const {
    float largest = 0;
#pragma unroll
    for (const float value : values[i]) largest = fmaxf(largest, fabsf(value));
    return Scale::of(reduce_lanes<4>(largest, Max{}, kWholeWarp));
  }
};

struct NoHooks {
  __device__ void before_issue() const {}
  __device__ void after_issue() const {}
};

template <class Work>
struct WhileMultiplying : NoHooks {
  Work work;

  __device__ WhileMultiplying(Work work) : work(work) {}
  __device__ void after_issue() const { work(); }
};

template <int kChunks>
class SplitRows {
 public:
  SplitRows() = default;

  __device__ explicit SplitRows(const RowValues<kChunks>& rows)
      : SplitRows(rows, {rows.scale(0), rows.scale(1)}) {}

  __device__ SplitRows(const RowValues<kChunks>& rows, const Scale (&scales)[2]) {
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float factor = scales[i].factor(), *values = rows.values[i];
#pragma unroll
      for (int chunk = 0; chunk < kChunks; ++chunk)
        pairs_[chunk][i] = split_pair(values[2 * chunk] * factor, values[2 * chunk + 1] * factor);
      undo_[i] = scales[i].undo_left();
    }
  }

  // Calls take(i, j, product, undo) for each of a thread's products with kTileN rows of B. Their
  // true value is product * undo. The operand b(chunk) has a chunk's high parts, and `gap` later
  // its low ones. The chunks lie at rising addresses. With kReadsAhead, the first scales are read
  // while the product runs, which takes more registers.
  template <int kTileN, int kMostAtOnce = 128, bool kReadsAhead = false, class Right, class Scales,
            class Take, class Hooks = NoHooks>
  __device__ void multiply(Right b, Scales scales, Take take, Hooks&& hooks = {}) const {
    // wgmma is the faster the wider it is, but mma.sync would only take more registers.
    constexpr int kWide = kTileN < kMostAtOnce ? kTileN : kMostAtOnce;
    constexpr int kNarrow = kTileN % 32 || kChunks > 8 ? 16 : 32;
    constexpr int kAtOnce = kAsynchronousProducts ? kWide : kNarrow;
#pragma unroll
    for (int first = 0; first < kTileN; first += kAtOnce) {
      Tile<Half, 1, kAtOnce> acc;
      hooks.before_issue();
      issue(acc, b, first);
      hooks.after_issue();
      Vector<float, 4> undos[kAtOnce / 16];
      const auto read_scales = [&](int j) {
        if (j < acc.kColumns) undos[j / 4] = scales.four(first / 4 + j);
      };
      if constexpr (kReadsAhead) read_scales(0), read_scales(4);
      acc.wait();
#pragma unroll
      for (int j = 0; j < acc.kColumns; j += 4) {
        read_scales(j + 8 * kReadsAhead);
#pragma unroll
        for (int item = 0; item < 8; ++item) {
          const int i = item % 2, k = item / 2;
          take(i, first / 4 + j + k, acc(i, j + k) * undo_[i], undos[j / 4].values[k]);
        }
      }
    }
  }

  // Adds those products to one atom of a tile.
  template <int kMostAtOnce = 128, bool kReadsAhead = false, class Totals, class Right,
            class Scales, class Hooks = NoHooks>
  __device__ void add_to(Totals& totals, int atom, Right b, Scales scales,
                         Hooks&& hooks = {}) const {
    multiply<4 * Totals::kColumns, kMostAtOnce, kReadsAhead>(
        b, scales,
        [&](int i, int j, float product, float undo) {
          totals(2 * atom + i, j) = fmaf(product, undo, totals(2 * atom + i, j));
        },
        hooks);
  }

 private:
  // Two chunks take three K steps. An odd one at the end takes two, with its own parts side by
  // side.
  template <class Accumulators, class Right>
  __device__ void issue(Accumulators& acc, Right b, int first_row) const {
    constexpr int kLast = kChunks - 1;
    const auto highs = [&](int chunk) {
      const SplitPair *own = pairs_[chunk], *next = pairs_[chunk + 1];
      return Fragment{{own[0].high, own[1].high, next[0].high, next[1].high}};
    };
    const auto lows = [&](int chunk) {
      const SplitPair *own = pairs_[chunk], *next = pairs_[chunk + 1];
      return Fragment{{own[0].low, own[1].low, next[0].low, next[1].low}};
    };
    const SplitPair* last = pairs_[kLast];
    const Fragment odd{{last[0].high, last[1].high, last[0].low, last[1].low}};
    const auto parts = [&](int chunk, int next, bool low) {
      return Operand{b(chunk).first + first_row + low * b(chunk).gap,
                     b(next).first - b(chunk).first};
    };
    acc.begin();
#pragma unroll
    for (int chunk = 0; chunk < kLast; chunk += 2) {
      acc.multiply(lows(chunk), parts(chunk, chunk + 1, false), chunk > 0);
      acc.multiply(highs(chunk), parts(chunk, chunk + 1, true), true);
    }
    if constexpr (kChunks % 2) {
      acc.multiply(odd, parts(kLast, kLast, true), kLast > 0);
      acc.multiply(odd, parts(kLast, kLast, false), true);
    }
#pragma unroll
    for (int chunk = 0; chunk < kLast; chunk += 2)
      acc.multiply(highs(chunk), parts(chunk, chunk + 1, false), true);
    acc.commit();
  }

  SplitPair pairs_[kChunks][2];
  float undo_[2];
};

// A row's scale, and whether this thread has a value in it that is too small for that scale.
struct RowRange {
  Scale scale;
  float floor;
  bool has_small;

  template <int kCount>
  __device__ static RowRange of(const float (&values)[kCount]) {
    // Magnitudes order as their bits do. The subtraction makes a zero negative, and so the greatest
    // without a sign, and is too small to matter to any other value.
    int largest = 0;
    uint32_t least = ~0u;
#pragma unroll
    for (const float value : values) {
      const int bits = __float_as_int(fabsf(value) - 0x1p-126f);
      largest = max(largest, bits), least = min(least, uint32_t(bits));
    }
    const Scale scale = Scale::of(__int_as_float(reduce_lanes<4>(largest, Max{}, kWholeWarp)));
    const float floor = scale.unit > Scale::kLeast ? scale.unit * (0x1p-14f * Scale::kSmall) : 0;
    return {scale, floor, least < uint32_t(__float_as_int(floor))};
  }
};

// The warpgroup votes on another pass while the first product runs.
struct PassHooks {
  bool takes_turns;
  bool vote;
  bool must_vote;
  bool wants_another = false;  // Apart from `vote`, so that ptxas knows the whole warp to agree.

  __device__ void before_issue() const {
    if (takes_turns) Turns::wait();
  }

  __device__ void after_issue() {
    if (takes_turns) Turns::pass();
    if (must_vote) wants_another = any_in_product(vote), must_vote = false;
  }
};

// Adds the products of kAtoms atoms, whose rows read(atom) gives, however their values differ in
// size.
//
// A value far below its row's largest would lose bits. That matters if B has a gap, which is a zero
// or nearly so, where the largest is: a filter may pick a channel in small units. So with
// `has_gaps` such values are left to another pass, with a new scale. It adds only zeros to the rows
// that have none. Without gaps, all that they lose is under 2^-20 of the largest value's own term.
//
// The caller keeps kOthers more accumulators in registers.
template <int kAtoms, bool kTakesTurns, int kOthers = 0, class Totals, class Read, class Right,
          class Scales>
__device__ inline void add_in_passes(Totals& totals, int first_atom, Read read, Right b,
                                     Scales scales, bool has_gaps) {
  constexpr bool kReadsAhead =
      kAsynchronousProducts && !kTakesTurns && Totals::kRows == 2 && !kOthers;
  constexpr int kMostAtOnce = 2 * Totals::kColumns + kOthers > 96 ? 64 : 128;
  RowRange ranges[kAtoms][2] = {};
  bool is_left = false;
#pragma unroll 1
  do {
    decltype(read(0)) rows[kAtoms];
    const auto keep = [&](bool below) {
#pragma unroll
      for (int i = 0; i < 2 * kAtoms; ++i)
#pragma unroll
        for (float& value : rows[i / 2].values[i % 2])
          value = (fabsf(value) < ranges[i / 2][i % 2].floor) == below ? value : 0;
    };
#pragma unroll
    for (int atom = 0; atom < kAtoms; ++atom) rows[atom] = read(first_atom + atom);
    bool has_small = false;
    if (has_gaps) {
      if (is_left) keep(true);
#pragma unroll
      for (int i = 0; i < 2 * kAtoms; ++i) {
        ranges[i / 2][i % 2] = RowRange::of(rows[i / 2].values[i % 2]);
        has_small |= ranges[i / 2][i % 2].has_small;
      }
      if (__ballot_sync(kWholeWarp, has_small)) keep(false);
    } else {
#pragma unroll
      for (int i = 0; i < 2 * kAtoms; ++i) ranges[i / 2][i % 2].scale = rows[i / 2].scale(i % 2);
    }
    // The other consumer may not need a second pass, so only the first takes turns.
    PassHooks hooks{kTakesTurns && !is_left, has_small, has_gaps};
#pragma unroll
    for (int atom = 0; atom < kAtoms; ++atom)
      SplitRows(rows[atom], {ranges[atom][0].scale, ranges[atom][1].scale})
          .template add_to<kMostAtOnce, kReadsAhead>(totals, first_atom + atom, b, scales, hooks);
    is_left = hooks.wants_another;
  } while (is_left);
}
