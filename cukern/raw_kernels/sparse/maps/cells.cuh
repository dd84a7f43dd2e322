// The cells of a grid, and an open-addressing hash table from a cell to its row.
//
// A slot holds a row number, and a tag from the cell's hash in the remaining bits. Cells are
// compared whole and never packed into a key, so no coordinate is too large.
#pragma once
#include "common/base.cuh"

template <class Index>
struct alignas(16) Cell {
  Index batch, x, y, z;

  __device__ bool operator==(const Cell& other) const {
    return !((batch ^ other.batch) | (x ^ other.x) | (y ^ other.y) | (z ^ other.z));
  }
};

// The probe sequence of a cell. All cells of a 2 x 4 x 4 brick probe the same cache lines of 32
// slots, each at its own offset. A kernel's window covers only a few bricks, so a warp that looks
// it up reads few lines, and neighboring warps have often brought those into the L1 cache.
class Probe {
 public:
  template <class Index>
  __device__ Probe(const Cell<Index>& cell, int slot_bits, int row_bits)
      : slot_mask_(~0u >> (32 - slot_bits)), rows_end_(1u << row_bits) {
    const uint64_t sum = spread(cell.batch, 0x6659fd93) + spread(cell.x >> 1, 0xa0761d65) +
                         spread(cell.y >> 2, 0xe7037ed1) + spread(cell.z >> 2, 0x8ebc6af1);
    uint32_t brick = (uint32_t(sum) ^ uint32_t(sum >> 32)) * 0x9e3779b1u;
    brick = (brick ^ brick >> 16) * 0x85ebca6bu;
    const uint32_t place = (cell.x & 1) << 4 | (cell.y & 3) << 2 | (cell.z & 3);
    slot_ = (brick >> (32 - slot_bits) ^ place) & slot_mask_;
    stride_ = brick << 5 | 1;  // Odd, so it reaches every slot, and nearly a whole number of lines.
    tag_ = (brick + place) * 0xc2b2ae35u & -rows_end_;
  }

  __device__ uint32_t slot() const { return slot_; }
  __device__ void advance() { slot_ = (slot_ + stride_) & slot_mask_; }

  // Turns a row into what a slot holds for it, and back.
  __device__ int tagged(int bits) const { return bits ^ tag_; }
  __device__ bool has_tag(int held) const { return uint32_t(tagged(held)) < rows_end_; }

 private:
  template <class Index>
  __device__ static uint64_t spread(Index value, uint32_t factor) {
    const uint32_t high = sizeof(Index) > 4 ? uint64_t(value) >> 32 : 0;
    return uint64_t(uint32_t(value) + high * 0x27d4eb2fu) * factor;
  }

  uint32_t slot_mask_, rows_end_, slot_, stride_, tag_;
};

struct TableSize {
  int slot_bits;
  int row_bits;  // Enough that no row is all ones.
};

template <class Index, int kColumns>
struct Coords {
  const Index* values;

  __device__ Cell<Index> operator()(uint32_t row) const {
    if constexpr (kColumns == 4) return ((const Cell<Index>*)values)[row];
    const Index* place = values + kColumns * uint64_t(row);
    return {0, place[0], place[1], place[2]};
  }
};

// `Cells` is the function from a row to its cell.
template <class Cells = Coords<int, 4>>
struct Table {
  Cells cell;
  int* slots;  // They start as kNowhere. Their number is a power of two.
  TableSize size;

  template <class Index>
  __device__ Probe probe_for(const Cell<Index>& wanted) const {
    return {wanted, size.slot_bits, size.row_bits};
  }

  // Returns the row that was in the cell already, or kNowhere. The probe ends at the cell's slot.
  template <class Index>
  __device__ int claim(int row, const Cell<Index>& own, Probe& probe) const {
    for (;; probe.advance()) {
      const int held = atomicCAS(slots + probe.slot(), kNowhere, probe.tagged(row));
      if (held == kNowhere) return kNowhere;
      if (probe.has_tag(held) && cell(probe.tagged(held)) == own) return probe.tagged(held);
    }
  }

  // The lowest row of a cell stays. `repeated` starts as kNowhere, and gets the first row whose
  // cell an earlier row has too. Whichever thread wins a race, both come out the same. Returns
  // true to the one thread that sets `repeated` first.
  __device__ bool insert(int row, int* repeated) const {
    const auto own = cell(row);
    Probe probe = probe_for(own);
    if (claim(row, own, probe) == kNowhere) return false;
    const int other = probe.tagged(atomicMin(slots + probe.slot(), probe.tagged(row)));
    return int(atomicMin((uint32_t*)repeated, uint32_t(max(row, other)))) == kNowhere;
  }

  // If kWholeWarpCalls, its lanes probe until each has a candidate, and then check together.
  template <bool kWholeWarpCalls, class Index>
  __device__ int find(const Cell<Index>& wanted) const {
    Probe probe = probe_for(wanted);
    int row = next_candidate(probe);
    if constexpr (kWholeWarpCalls) __syncwarp();
    while (row != kNowhere && !(cell(row) == wanted)) probe.advance(), row = next_candidate(probe);
    return row;
  }

  __device__ int next_candidate(Probe& probe) const {
    int held;
    while ((held = slots[probe.slot()]) != kNowhere && !probe.has_tag(held)) probe.advance();
    return held == kNowhere ? kNowhere : probe.tagged(held);
  }
};
