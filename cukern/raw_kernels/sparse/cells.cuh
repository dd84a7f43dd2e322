// The cells of a grid, and a hash table from a cell to the row that is in it.
//
// A slot holds a row, and in the bits that rows leave free a part of its cell's hash. Cells are
// compared whole and never packed into a key, so no coordinate is too large or too far away.
#pragma once
#include "common/base.cuh"

template <class Index>
struct alignas(16) Cell {
  Index batch, x, y, z;

  __device__ bool operator==(const Cell& other) const {
    return !((batch ^ other.batch) | (x ^ other.x) | (y ^ other.y) | (z ^ other.z));
  }
};

// The cells of a brick of 2 x 4 x 4 try the same lines of 32 slots, each at a place of its own. A
// window lies in a few bricks, so a warp that looks it up reads few lines, and its neighbors have
// often brought those into the L1 cache.
class Probe {
 public:
  template <class Index>
  __device__ explicit Probe(const Cell<Index>& cell) {
    uint64_t hash =
        spread(cell.batch, 0xd6e8feb86659fd93) + spread(cell.x >> 1, 0xa0761d6478bd642f) +
        spread(cell.y >> 2, 0xe7037ed1a0b428db) + spread(cell.z >> 2, 0x8ebc6af09c88c6e3);
    hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    const uint32_t place = (cell.x & 1) << 4 | (cell.y & 3) << 2 | (cell.z & 3);
    slot_ = uint32_t(hash >> 32) ^ place;
    stride_ = uint32_t(hash) << 5 | 1;
    tag_ = uint32_t(hash) ^ place << 27;
  }

  __device__ uint32_t slot(int slot_bits) const { return slot_ & ~0u >> (32 - slot_bits); }
  __device__ int tag(int row_bits) const { return tag_ & ~0u << row_bits; }

  // The stride is odd, so it reaches every slot, and is nearly a whole number of lines.
  __device__ void advance() { slot_ += stride_; }

 private:
  template <class Index>
  __device__ static uint64_t spread(Index value, uint64_t factor) {
    const uint32_t high = sizeof(Index) > 4 ? uint64_t(value) >> 32 : 0;
    return (uint32_t(value) + high * 0x9e3779b1u) * factor;
  }

  uint32_t slot_, stride_, tag_;
};

template <class Index>
struct Table {
  const Index* coords;
  int* slots;  // They start as kNowhere. Their number is a power of two.
  int columns;
  int slot_bits;
  int row_bits;  // Enough that no row is all ones.

  __device__ Cell<Index> cell(uint32_t row) const {
    if (columns == 4) return ((const Cell<Index>*)coords)[row];
    const Index* place = coords + 3 * uint64_t(row);
    return {0, place[0], place[1], place[2]};
  }

  // Returns the row that was in the cell already, or kNowhere. The lower of the two stays.
  __device__ int insert(int row) const {
    const Cell<Index> own = cell(row);
    for (Probe probe(own);; probe.advance()) {
      int* slot = slots + probe.slot(slot_bits);
      const int tag = probe.tag(row_bits), held = atomicCAS(slot, kNowhere, tag | row);
      if (held == kNowhere) return kNowhere;
      if (is_row(held ^ tag) && cell(held ^ tag) == own) return atomicMin(slot, tag | row) ^ tag;
    }
  }

  __device__ int find(const Cell<Index>& wanted) const {
    for (Probe probe(wanted);; probe.advance()) {
      const int tag = probe.tag(row_bits);
      int held;
      while ((held = slots[probe.slot(slot_bits)]) != kNowhere && !is_row(held ^ tag))
        probe.advance();
      if (held == kNowhere) return kNowhere;
      if (cell(held ^ tag) == wanted) return held ^ tag;
    }
  }

  __device__ bool is_row(uint32_t bits) const { return bits < 1u << row_bits; }
};
