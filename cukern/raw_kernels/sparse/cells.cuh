// The cells of a grid, and a hash table from a cell to the row that is in it.
//
// A slot holds a row, and in the bits that rows leave free a part of its cell's hash. Cells are
// compared whole and never packed into a key, so no coordinate is too large or too far away.
#pragma once
#include "common/base.cuh"

struct alignas(16) Cell {
  int64_t batch, x, y, z;

  __device__ bool operator==(const Cell& other) const {
    return !((batch ^ other.batch) | (x ^ other.x) | (y ^ other.y) | (z ^ other.z));
  }
};

struct Table {
  const int64_t* cells;  // A Cell for each row.
  int* slots;            // They start as kNowhere. Their number is a power of two.
  int slot_bits;
  int row_bits;  // Enough that no row is all ones.

  __device__ Cell cell(int64_t row) const { return ((const Cell*)cells)[row]; }

  // Returns the row that was in the cell already, or kNowhere. The lower of the two stays.
  __device__ int insert(int row) const {
    const Cell own = cell(row);
    for (Probe probe = start(own);; advance(probe)) {
      const int held = atomicCAS(slots + probe.slot, kNowhere, probe.tag | row);
      if (held == kNowhere) return kNowhere;
      if (tag_of(held) == probe.tag && cell(held ^ probe.tag) == own)
        return atomicMin(slots + probe.slot, probe.tag | row) ^ probe.tag;
    }
  }

  __device__ int find(const Cell& wanted) const {
    for (Probe probe = start(wanted);; advance(probe)) {
      int held;
      while ((held = slots[probe.slot]) != kNowhere && tag_of(held) != probe.tag) advance(probe);
      if (held == kNowhere) return kNowhere;
      if (cell(held ^ probe.tag) == wanted) return held ^ probe.tag;
    }
  }

  struct Probe {
    uint32_t slot;
    int tag;
  };

  __device__ int tag_of(int held) const { return held & ~0u << row_bits; }
  __device__ void advance(Probe& probe) const {
    probe.slot = (probe.slot + 1) & ~0u >> (32 - slot_bits);
  }

  // Four cells in a line start in the same 32 bytes, which a window then reads only once.
  __device__ Probe start(const Cell& cell) const {
    const auto spread = [](uint64_t value, uint64_t factor) {
      return (uint32_t(value) + uint32_t(value >> 32) * 0x9e3779b1u) * factor;
    };
    uint64_t hash = spread(cell.batch, 0xd6e8feb86659fd93) + spread(cell.x, 0xa0761d6478bd642f) +
                    spread(cell.y, 0xe7037ed1a0b428db) + spread(cell.z >> 2, 0x8ebc6af09c88c6e3);
    hash = (hash ^ hash >> 32) * 0x9e3779b97f4a7c15;
    const uint32_t place = cell.z & 3;
    return {uint32_t(hash >> (64 - slot_bits)) ^ 2 * place, tag_of(uint32_t(hash) ^ place << 30)};
  }
};
