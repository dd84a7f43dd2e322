// The screen for one small problem: ranks its centers for rows of at most 8 kVec8s features, on the
// tensor cores.
//
// Points are shifted and scaled so that the first center is the origin and all centers lie within
// kRadius of it. Each value is then split into two float16 parts. In units of kRadius, the score of
// a row x and a center c is |c|^2 / 2 - x . c + 1.01 |x| + 0.01. That is positive, so scores can be
// compared as integers.
//
// The magnitudes of the score's terms add up to less than m = 2.25 |x| + 0.625. Splitting changes
// it by at most 2^-21 m, and each K step with high parts on both sides by kStepError m. The other
// steps come first, while the accumulator is small.
#pragma once
#include "common/barrier.cuh"
#include "common/tile.cuh"
#include "kmeans/distance.cuh"

constexpr int kTileCenters = 64;
using Scores = Tile<Half, 1, kTileCenters>;

// One of 32 disjoint sets of centers: those that one lane of a quad scores, in every eighth tile.
struct CenterSet {
  static constexpr int kTiles = 8;

  __device__ static uint32_t own(int first_center) {
    return 1u << (first_center / kTileCenters % kTiles * 4 + threadIdx.x % 4);
  }

  // Calls visit(center) for every `step`-th center of the set, from its number `start`.
  template <class Visit>
  __device__ static void visit(int set, int n_centers, int start, int step, Visit visit) {
    for (int first = set / 4 * kTileCenters; first < n_centers; first += kTiles * kTileCenters)
      for (int j = start; j < Scores::kColumns; j += step)
        if (const int center = first + Scores::column(j, set % 4); center < n_centers)
          visit(center);
  }
};

// The least of some scores, and its center. That is kNowhere if another score is within the row's
// margin. `sets` has a bit for each CenterSet that may hold such a score.
struct Ranking {
  float best;
  int center;
  uint32_t sets;

  __device__ static Ranking none() { return {float(infinity()), kNowhere, 0}; }
  __device__ static Ranking unknown() { return {0, kNowhere, ~0u}; }

  __device__ void merge(Ranking other, float margin) {
    const bool loses = other.best + margin < best, wins = best + margin < other.best;
    center = (loses ? 0 : center) | (wins ? 0 : other.center) | -int(!loses & !wins);
    sets = (loses ? 0 : sets) | (wins ? 0 : other.sets);
    best = fminf(best, other.best);
  }

  __device__ void merge_quad(float margin) {
#pragma unroll
    for (int step = 1; step < 4; step *= 2) {
      const auto beside = [&](auto value) { return __shfl_xor_sync(kWholeWarp, value, step); };
      merge({beside(best), beside(center), beside(sets)}, margin);
    }
  }
};

// Ranks a lane's scores of row i. Each score near the least adds kVote plus its column to a tally,
// so a tally with one vote gives the column. That takes only multiply-adds, which overlap the
// comparisons and need no branch or select.
__device__ inline Ranking rank_lane(Scores& scores, int i, int first_center, float margin) {
  constexpr int kVote = kTileCenters;
  constexpr float kSteep = 0x1p40f, kWholeNumbers = 0x1p23f;
  const auto bits = [&](int j) { return __float_as_int(scores(i, j)); };
  int least = min(bits(0), bits(1));
#pragma unroll
  for (int j = 2; j < Scores::kColumns; j += 2) least = __vimin3_s32(least, bits(j), bits(j + 1));

  const float edge = (__int_as_float(least) + margin) * kSteep;
  float tally = kWholeNumbers;
#pragma unroll
  for (int j = 0; j < Scores::kColumns; ++j)
    tally = fmaf(saturated_fma(scores(i, j), -kSteep, edge), kVote + Scores::column(j, 0), tally);
  const uint32_t column = __float_as_int(tally) - __float_as_int(kWholeNumbers + kVote);
  const int center = column < kVote ? first_center + Scores::column(0) + int(column) : kNowhere;
  return {__int_as_float(least), center, CenterSet::own(first_center)};
}

// Dynamic shared memory has `capacity` centers, as [part][center] Vec8s: kVec8s high parts, the
// terms that do not depend on the features, and kVec8s low parts. Centers are stored negated.
template <int kVec8s>
class SplitScreen {
  static constexpr int kHighSteps = kVec8s / 2 + 1;
  static constexpr float kRadius = 128, kFar = 0x1p15f;
  static constexpr uint32_t kOnes = 0x3c003c00;  // Two float16 ones.

 public:
  // Centers that are too close for their squared distances to be told apart get a zoom of 0.
  __device__ SplitScreen(const Centers& centers, int capacity)
      : centers_(centers), capacity_(capacity), zoom_(1) {
    double furthest = 0;
    for (int center = threadIdx.x; center < centers.rows.n_rows; center += blockDim.x) {
      const auto c = placed(centers.rows, center);
      double square = 0;
#pragma unroll 8
      for (int feature = 0; feature < centers.rows.n_features; ++feature)
        square += c(feature) * c(feature);
      furthest = max(furthest, square);
    }
    furthest = reduce_block(furthest, Max{});
    zoom_ = furthest > 0x1p-800 ? kRadius / sqrt(furthest) : 0;
  }

  // The block loads the centers from `first` on. Those past the last score more than any other.
  __device__ void load_centers(int first) {
    first_ = first, count_ = min(centers_.rows.n_rows - first, capacity_);
    for (int i = threadIdx.x; i < ceil_div(count_, kTileCenters) * kTileCenters; i += blockDim.x) {
      auto* own = (Vector<uint32_t, 4>*)dynamic_shared() + i;
      const auto c = placed(centers_.rows, first + min(i, count_ - 1));
      double square = 0;
#pragma unroll 1
      for (int vec8 = 0; vec8 < kVec8s; ++vec8) {
        Vector<uint32_t, 4> high, low;
#pragma unroll
        for (int pair = 0; pair < 4; ++pair) {
          const double even = c(8 * vec8 + 2 * pair), odd = c(8 * vec8 + 2 * pair + 1);
          split(-even, -odd, high.values[pair], low.values[pair]);
          square += even * even + odd * odd;
        }
        own[vec8 * capacity_] = high, own[(kVec8s + 1 + vec8) * capacity_] = low;
      }
      const float half = square / 2;
      own[kVec8s * capacity_] = {round_pair(Half{}, half, half - to_float(to_half(half))),
                                 round_pair(Half{}, kRadius, i < count_ ? 0 : kFar), 0, 0};
    }
    fence_async_proxy();
    __syncthreads();
  }

  // The block merges the loaded centers into the rankings of `count` rows, at most kAtomM.
  template <class Rows>
  __device__ void rank(const Rows& rows, int first_row, int count, Ranking* rankings) const {
    // A Fragment's pairs are [Vec8][row].
    uint32_t high[2 * kHighSteps][2] = {}, low[kVec8s][2];
    float squares[2] = {}, margins[2];
    bool has_direction[2];
    const int column = opaque(Scores::column(0));
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int row = first_row + min(Scores::row(i), count - 1);
      const auto x = placed(rows, row);
      has_direction[i] = !lacks_direction(rows, row);
#pragma unroll
      for (int vec8 = 0; vec8 < kVec8s; ++vec8) {
        float even, odd;
        narrow(x(8 * vec8 + column), even), narrow(x(8 * vec8 + column + 1), odd);
        split(even, odd, high[vec8][i], low[vec8][i]);
        squares[i] += even * even + odd * odd;
      }
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const float square = reduce_lanes<4>(squares[i], Sum{}, kWholeWarp) + 1;
      const float length = square * rsqrtf(square);
      const uint32_t offset = round_pair(Half{}, 1.01f * length + 0.01f * kRadius, kFar);
      high[kVec8s][i] = threadIdx.x % 2 ? offset : kOnes;
      // Twice the error, with room for that of the comparisons and of float64 distances.
      const float margin = (2 * kHighSteps * kStepError + 0x1.2p-20f) * kRadius *
                           (2.25f * length + 0.625f * kRadius);
      margins[i] = has_direction[i] & (length < kFar) ? margin : float(infinity());
    }

    const auto both = [](const uint32_t (&first)[2], const uint32_t (&second)[2]) {
      return Fragment{first[0], first[1], second[0], second[1]};
    };
    Ranking found[2] = {Ranking::none(), Ranking::none()};
    Scores scores;
    scores.clear();
    for (int tile = 0; tile < count_; tile += kTileCenters) {
      scores.begin();
#pragma unroll
      for (int vec8 = 0; vec8 < kVec8s; ++vec8)
        scores.multiply(both(low[vec8], high[vec8]),
                        {vec8 * capacity_ + tile, (kVec8s + 1) * capacity_}, vec8 > 0);
#pragma unroll
      for (int vec8 = 0; vec8 <= kVec8s; vec8 += 2)
        scores.multiply(both(high[vec8], high[vec8 + 1]), {vec8 * capacity_ + tile, capacity_},
                        true);
      scores.commit();
      scores.wait();
#pragma unroll
      for (int i = 0; i < 2; ++i)
        found[i].merge(rank_lane(scores, i, first_ + tile, margins[i]), margins[i]);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      found[i].merge_quad(margins[i]);
      if (threadIdx.x % 4 != 0) continue;
      if (first_ > 0) found[i].merge(rankings[Scores::row(i)], margins[i]);
      rankings[Scores::row(i)] = found[i];
    }
  }

 private:
  // Returns a function that gives a point's shifted and scaled features, and zeros past the last.
  template <class Rows>
  __device__ auto placed(const Rows& points, int64_t point) const {
    const auto x = points.read(point, centers_.scale);
    const auto origin = centers_.rows.read(0, centers_.scale);
    return [x, origin, zoom = zoom_, count = points.n_features](int feature) {
      const int known = min(feature, count - 1);  // Without a branch, the loads overlap.
      return (x(known) - origin(known)) * (feature < count ? zoom : 0);
    };
  }

  __device__ static void split(float even, float odd, uint32_t& high, uint32_t& low) {
    high = round_pair(Half{}, even, odd);
    low = round_pair(Half{}, even - value_in<Half>(&high, 0), odd - value_in<Half>(&high, 1));
  }

  const Centers centers_;
  const int capacity_;
  double zoom_;
  int first_, count_;
};
