// Walks the pieces into which a sparse matrix's rows are cut. A team owns a piece, and its lanes
// each load kEntries of the piece's entries at a time.
//
// The pieces are sorted by length and by first column. So a block's teams finish together, and pass
// over the same rows of the factor at about the same time, which then come from the L1 cache.
#pragma once
#include "linalg/products/row_slice.cuh"

template <class Element>
struct CsrPieces {
  const Element* values;
  const int* columns;
  const int64_t* pieces;  // Each is a Piece.
  int64_t entries;
  int64_t count;
  int width;  // Of the stack, as are the next two.
  int pitch;
  int members;
};

struct Piece {
  int64_t begin, end, row, slot;
};

constexpr int kEntries = 4;

template <class Element>
struct Entries {
  // Where the piece has no entry, the value is zero and the column is any that exists.
  Vector<int, kEntries> columns;
  Vector<Element, kEntries> values;
};

// Reads a panel of any of a factor's rows, with no test on the way. Columns past the factor's last
// repeat others, so what they give must be dropped, or multiplied by zero.
template <class Real, int kLanes, int kVectors>
class Panel {
 public:
  using Row = Share<Real, kLanes, kVectors>;

  __device__ Panel(const Real* factor, int width, int pitch, int first)
      : row_bytes_(width * sizeof(Real)) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v)
      starts_[v] = (const char*)(factor + min(first + Row::column(v), pitch - Row::kVector));
  }

  __device__ Row operator[](uint32_t row) const {
    Row share;
#pragma unroll
    for (int v = 0; v < kVectors; ++v)
      share.vectors[v] =
          *(const Vector<Real, Row::kVector>*)(starts_[v] + uint64_t(row) * row_bytes_);
    return share;
  }

 private:
  const char* starts_[kVectors];
  uint32_t row_bytes_;
};

template <class Element, int kLanes>
struct CsrWalk {
  const CsrPieces<Element>& matrix;
  Piece piece;  // With a slot of -1, and no entries, for a team that has no piece.

  __device__ CsrWalk(const CsrPieces<Element>& matrix, int64_t block) : matrix(matrix) {
    const int64_t index = (block * blockDim.x + threadIdx.x) / kLanes;
    piece = index < matrix.count ? ((const Piece*)matrix.pieces)[index] : Piece{0, 0, 0, -1};
  }

  // Calls visit(the lane's own entries, how many lanes may have any) in the whole warp, until its
  // last team is done.
  template <class Visit>
  __device__ void for_batches(Visit visit) const {
    constexpr int kBatch = kLanes * kEntries;
    const int64_t start = piece.begin / kEntries * kEntries;
    const int longest =
        __shfl_sync(kWholeWarp, reduce_lanes(int(piece.end - start), Greatest{}), 0);
    const int64_t own = start + threadIdx.x % kLanes * kEntries;
    const int first = piece.begin - own, end = piece.end - own;
    Entries<Element> next = load(own, end);
    for (int done = 0; done < longest; done += kBatch) {
      Entries<Element> entries = next;
      next = load(own + done + kBatch, end - done - kBatch);
#pragma unroll
      for (int i = 0; i < kEntries; ++i)
        if (done + i < first || done + i >= end) entries.values.values[i] = 0;
      visit(entries, min(ceil_div(longest - done, kEntries), kLanes));
    }
  }

  template <class T>
  __device__ static T from_lane(T value, int lane) {
    return __shfl_sync(kWholeWarp, value, lane_index() / kLanes * kLanes + lane);
  }

 private:
  __device__ Entries<Element> load(int64_t at, int wanted) const {
    if (wanted <= 0) return {};
    if (at + kEntries <= matrix.entries)
      return {read_once<kEntries>(matrix.columns + at), read_once<kEntries>(matrix.values + at)};
    return {read_run<kEntries, false>(matrix.columns + at, 1, wanted),
            read_run<kEntries, false>(matrix.values + at, 1, wanted)};
  }
};
