// The tile product on the cpu device. It truncates as Hopper's tensor cores do, so that tests of
// accuracy mean the same here. Kernels use tile.cuh.
#pragma once
#include "common/operand.cuh"

struct StepRow {
  float values[kAtomK];
};

// Adds two rows' 16 products to an accumulator. All 17 are cut off 25 bits below the largest, and
// then their sum is cut off to a float.
inline float add_truncated(float acc, const StepRow& a, const StepRow& b) {
  StepRow products;
  int largest = __float_as_int(acc) & 0x7f800000;
  for (int k = 0; k < kAtomK; ++k) {
    products.values[k] = a.values[k] * b.values[k];
    largest = max(largest, __float_as_int(products.values[k]) & 0x7f800000);
  }
  if (largest == 0x7f800000 || largest < 26 << 23) {
    for (const float product : products.values) acc += product;
    return acc;
  }
  const float quantum = __int_as_float(largest - (25 << 23));
  const float inverse = __int_as_float((279u << 23) - largest);
  int sum = int(acc * inverse);
  for (const float product : products.values) sum += int(product * inverse);
  const int size = sum < 0 ? -sum : sum, dropped = max(8 - __clz(size), 0);
  return float(size >> dropped << dropped) * (sum < 0 ? -quantum : quantum);
}

template <class Element>
inline StepRow widen_row(const Element (&elements)[kAtomK]) {
  StepRow row;
  for (int k = 0; k < kAtomK; ++k) row.values[k] = to_float(elements[k]);
  return row;
}

template <class Element>
inline StepRow read_row(Operand matrix, int row) {
  Element elements[kAtomK];
  for (int half = 0; half < 2; ++half)
    __builtin_memcpy(elements + 8 * half, dynamic_shared() + 16 * vec8_of(matrix, row, half), 16);
  return widen_row(elements);
}

template <class Element>
inline StepRow read_row(Lines matrix, int row) {
  Element elements[kAtomK];
  for (int k = 0; k < kAtomK; ++k)
    elements[k] = ((const Vec8<Element>*)dynamic_shared())[vec8_of(matrix, row, k)].values[row % 8];
  return widen_row(elements);
}

// Reads a row from the registers of a quad, each lane's two pairs in one word.
template <class Element>
inline StepRow read_quad(const uint64_t* quad) {
  Element elements[kAtomK];
  for (int k = 0; k < kAtomK; ++k) elements[k].bits = quad[k % 8 / 2] >> (k / 8 * 32 + k % 2 * 16);
  return widen_row(elements);
}

// The whole warp calls this together.
template <class Element>
inline StepRow read_row(const Fragment& fragment, int row) {
  const uint32_t* own = fragment.pairs + row / 8 % 2;
  const uint64_t* words = host::exchange(kWholeWarp, own[0] | uint64_t(own[2]) << 32);
  return read_quad<Element>(words + row % 8 * 4);
}

// What mma.sync adds, for 16 x 16 values of A and 8 x 16 of B.
__noinline__ inline void mma(Half, float* acc, const uint32_t* a, const uint32_t* b) {
  const Fragment fragment{{a[0], a[1], a[2], a[3]}};
  const int row = lane_index() / 4;
  const StepRow left[2] = {read_row<Half>(fragment, row), read_row<Half>(fragment, row + 8)};
  const uint64_t* words = host::exchange(kWholeWarp, b[0] | uint64_t(b[1]) << 32);
  for (int j = 0; j < 2; ++j) {
    const StepRow right = read_quad<Half>(words + lane_index() % 4 * 8 + 4 * j);
    for (int i = 0; i < 2; ++i) acc[2 * i + j] = add_truncated(acc[2 * i + j], left[i], right);
  }
}

// Not inlined, because a copy for each of a kernel's K steps would take minutes to compile.
template <class Element, class Left, class Right>
__noinline__ void add_to_atom(float* acc, int count, int atom, const Left& a, Right b) {
  const int row = atom * kAtomM + first_warp_row() + lane_index() / 4;
  const StepRow left[2] = {read_row<Element>(a, row), read_row<Element>(a, row + 8)};
  for (int j = 0; j < count / 2; ++j) {
    const StepRow right = read_row<Element>(b, j / 2 * 8 + lane_index() % 4 * 2 + j % 2);
    for (int i = 0; i < 2; ++i) {
      float& own = acc[j / 2 * 4 + 2 * i + j % 2];
      own = add_truncated(own, left[i], right);
    }
  }
}

// Adds one K step to a tile's accumulators.
template <class Element, int kAtomsM, int kCount, class Left, class Right>
inline void add_step(float (&acc)[kAtomsM][kCount], const Left& a, Right b) {
  for (int atom = 0; atom < kAtomsM; ++atom) add_to_atom<Element>(acc[atom], kCount, atom, a, b);
}
