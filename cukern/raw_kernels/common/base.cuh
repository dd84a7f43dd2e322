// What every kernel starts from: integer types, shared memory and a thread's place in the grid.
//
// The launcher defines CUKERN_LEVEL, which picks the instructions that the wrappers in this folder
// use: 90 (Hopper), 80 (Ampere and later), 75 (Turing) or 0 (the cpu device). It also defines
// CUKERN_BULK_COPIES, as 1 for Hopper and later, and otherwise 0.
#pragma once

using int64_t = long long;
using uint64_t = unsigned long long;
using uint32_t = unsigned;
using uint16_t = unsigned short;
using uint8_t = unsigned char;

constexpr int kWarpSize = 32;
constexpr int kWarpgroupSize = 128;
constexpr uint32_t kWholeWarp = 0xffffffff;
// Marks a position, row or offset that does not exist: an input of zeros, or no output.
constexpr int kNowhere = -1;

template <class T>
__host__ __device__ constexpr T ceil_div(T count, T size) {
  return (count + size - 1) / size;
}

// Hands a generic lambda a value that is known at compile time.
template <auto kGiven>
struct Constant {
  static constexpr auto kValue = kGiven;
};

__device__ inline int lane_index() { return threadIdx.x % kWarpSize; }

// Hides a value's origin from the optimizer. What is computed from it is then computed here, rather
// than hoisted out of a loop where it would occupy registers.
__device__ inline int opaque(int value) {
#if CUKERN_LEVEL
  asm volatile("" : "+r"(value));
#endif
  return value;
}

// The block's dynamic shared memory.
__device__ inline char* dynamic_shared() {
#if CUKERN_LEVEL
  extern __shared__ __align__(128) char bytes[];
  return bytes;
#else
  return host::dynamic_shared;
#endif
}

// The block's static shared variable of type T. Unlike a plain __shared__, the cpu device can
// poison it.
template <class T>
__device__ inline T& block_shared() {
#if CUKERN_LEVEL
  __shared__ T storage;
  return storage;
#else
  return host::poisoned_once_a_block<T>();
#endif
}

#if CUKERN_LEVEL
__device__ inline uint32_t shared_address(const void* pointer) {
  return uint32_t(__cvta_generic_to_shared(pointer));
}
#endif

// A grid-stride loop: `for (int64_t i : grid_stride<kThreads>(count))` gives each index below
// `count` to one group of kThreads threads.
struct GridStride {
  int64_t at, end_at, step;

  __device__ GridStride begin() const { return *this; }
  __device__ GridStride end() const { return *this; }
  __device__ bool operator!=(const GridStride&) const { return at < end_at; }
  __device__ void operator++() { at += step; }
  __device__ int64_t operator*() const { return at; }
};

template <int kThreads = 1>
__device__ inline GridStride grid_stride(int64_t count) {
  const int64_t groups = blockDim.x / kThreads;
  return {blockIdx.x * groups + threadIdx.x / kThreads, count, gridDim.x * groups};
}

// Splits a flat index into coordinates, from the fastest axis to the slowest. `rest` ends as the
// slowest coordinate.
struct Unravel {
  int64_t rest;

  __device__ int next(int size) {
    const int64_t above = uint64_t(rest) / uint32_t(size);
    const int digit = rest - above * size;
    rest = above;
    return digit;
  }
};
