// SiLU of every value, which may be in place. A block takes kBatch vectors a thread.
#include "common/vectors.cuh"
#include "functional/activation.cuh"

constexpr int kBatch = 2;

template <class Real>
__global__ void silu(const Real* x, Real* y, int64_t count) {
  constexpr int kVector = kFullVector<Real>;
  using Run = Vector<Real, kVector>;
  const int64_t vectors = count / kVector, first = int64_t(blockIdx.x) * kBatch * blockDim.x;
  Run runs[kBatch];
#pragma unroll
  for (int i = 0; i < kBatch; ++i)
    if (const int64_t at = first + i * blockDim.x + threadIdx.x; at < vectors)
      runs[i] = ((const Run*)x)[at];
#pragma unroll
  for (int i = 0; i < kBatch; ++i)
    if (const int64_t at = first + i * blockDim.x + threadIdx.x; at < vectors)
      ((Run*)y)[at] =
          round_run<Real, kVector>([&](int k) { return silu_of(promote(runs[i].values[k])); });

  if (const int64_t at = vectors * kVector + threadIdx.x; blockIdx.x == 0 && at < count)
    y[at] = round_to<Real>(silu_of(promote(x[at])));
}
