// The main loop over a sparse matrix whose rows are cut into pieces of similar length. A team owns
// a piece, and each of its lanes loads kEntries entries at a time.
//
// The pieces are sorted by length and then by first column. So a block's teams finish together, and
// read the same rows of the factor at about the same time, which keeps those in the L1 cache.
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

// A range of one row's entries, and the row of the output that gets their sum.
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

// Reads one panel of any row of a factor, with no bounds check. Columns past the factor's last
// repeat earlier ones, so their results must be dropped or multiplied by zero.
template <class Real, int kLanes, int kVectors>
class PanelReader {
 public:
  using Row = RowSlice<Real, kLanes, kVectors>;

  __device__ PanelReader(const Real* factor, int width, int pitch, int first)
      : row_bytes_(width * sizeof(Real)) {
#pragma unroll
    for (int v = 0; v < kVectors; ++v)
      starts_[v] = (const char*)(factor + min(first + Row::column(v), pitch - Row::kVector));
  }

  __device__ Row operator[](uint32_t row) const {
    Row slice;
#pragma unroll
    for (int v = 0; v < kVectors; ++v)
      slice.vectors[v] =
          *(const Vector<Real, Row::kVector>*)(starts_[v] + uint64_t(row) * row_bytes_);
    return slice;
  }

 private:
  const char* starts_[kVectors];
  uint32_t row_bytes_;
};

template <class Element, int kLanes>
struct CsrMainloop {
  const CsrPieces<Element>& matrix;
  Piece piece;  // With a slot of -1, and no entries, for a team that has no piece.

  __device__ CsrMainloop(const CsrPieces<Element>& matrix, int64_t block) : matrix(matrix) {
    const int64_t index = (block * blockDim.x + threadIdx.x) / kLanes;
    piece = index < matrix.count ? ((const Piece*)matrix.pieces)[index] : Piece{0, 0, 0, -1};
  }

  // Calls visit(this lane's entries, the number of lanes that may have entries). The whole warp
  // keeps calling it until its last team is done.
  template <class Visit>
  __device__ void for_batches(Visit visit) const {
    constexpr int kBatch = kLanes * kEntries;
    const int64_t start = piece.begin / kEntries * kEntries;
    const int longest = __shfl_sync(kWholeWarp, reduce_lanes(int(piece.end - start), Max{}), 0);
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
      return {load_streaming<kEntries>(matrix.columns + at),
              load_streaming<kEntries>(matrix.values + at)};
    return {load_vector<kEntries, false>(matrix.columns + at, 1, wanted),
            load_vector<kEntries, false>(matrix.values + at, 1, wanted)};
  }
};
