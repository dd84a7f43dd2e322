// Views of a matrix's rows as float64, whatever their storage.
//
// `rows.read(i, scale)` gives a reader; `reader(feature)` is that element times the row's factor
// (1 without factors) times `scale`, rounded once. Features must be asked for in rising order.
#pragma once
#include "common/numbers.cuh"

__device__ inline double row_factor(const double* factors, int64_t row) {
  return factors ? factors[row] : 1.0;
}

template <class Element>
struct DenseReader {
  const Element* values;
  double factor;

  __device__ double operator()(int feature) const {
    return __dmul_rn(widen(values[feature]), factor);
  }
};

template <class Element>
struct DenseRows {
  const Element* values;
  const double* factors;
  int n_rows;
  int n_features;

  __device__ DenseReader<Element> read(int64_t row, double scale) const {
    return {values + uint64_t(uint32_t(row)) * uint32_t(n_features),
            row_factor(factors, row) * scale};
  }

  // Calls visit(feature, value) for every kLanes-th stored element of a row.
  template <int kLanes, class Visit>
  __device__ void for_stored(int64_t row, double scale, Visit visit) const {
    const auto reader = read(row, scale);
#pragma unroll 4
    for (int feature = threadIdx.x % kLanes; feature < n_features; feature += kLanes)
      visit(feature, reader(feature));
  }
};

// Compressed sparse rows, each sorted by feature and free of duplicates.
template <class Element>
struct CsrRows {
  const Element* values;
  const int* features;
  const int64_t* starts;
  const double* factors;
  int n_rows;
  int n_features;

  struct Reader {
    const Element* values;
    const int* features;
    int64_t at, end;
    double factor;

    __device__ double operator()(int feature) {
      while (at < end && features[at] < feature) ++at;
      return at < end && features[at] == feature ? __dmul_rn(widen(values[at]), factor) : 0.0;
    }
  };

  __device__ Reader read(int64_t row, double scale) const {
    return {values, features, starts[row], starts[row + 1], row_factor(factors, row) * scale};
  }

  template <int kLanes, class Visit>
  __device__ void for_stored(int64_t row, double scale, Visit visit) const {
    const double factor = row_factor(factors, row) * scale;
    const int64_t end = starts[row + 1];
#pragma unroll 4
    for (int64_t at = starts[row] + threadIdx.x % kLanes; at < end; at += kLanes)
      visit(features[at], __dmul_rn(widen(values[at]), factor));
  }
};

// One weight a row, or all ones. `scale` is a power of two that brings them to at most 1. Weights
// whose products could underflow count as zero.
struct Weights {
  const double* values;
  double scale;

  __device__ double operator[](int64_t row) const {
    if (!values) return 1;
    const double weight = values[row] * scale;
    return weight < 0x1p-500 ? 0 : weight;
  }
};
