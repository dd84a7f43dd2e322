// SiLU of every value, which may be in place. Each thread takes kBatch vectors.
#include "common/vectors.cuh"
#include "functional/activation.cuh"

constexpr int kBatch = 2;

template <class Real>
__global__ void silu(const Real* x, Real* y, int64_t count) {
  constexpr int kVector = kFullVector<Real>;
  using Vec = Vector<Real, kVector>;
  const int64_t vectors = count / kVector, first = int64_t(blockIdx.x) * kBatch * blockDim.x;
  Vec vecs[kBatch];
#pragma unroll
  for (int i = 0; i < kBatch; ++i)
    if (const int64_t at = first + i * blockDim.x + threadIdx.x; at < vectors)
      vecs[i] = ((const Vec*)x)[at];
#pragma unroll
  for (int i = 0; i < kBatch; ++i)
    if (const int64_t at = first + i * blockDim.x + threadIdx.x; at < vectors)
      ((Vec*)y)[at] =
          round_vector<Real, kVector>([&](int k) { return silu_of(promote(vecs[i].values[k])); });

  if (const int64_t at = vectors * kVector + threadIdx.x; blockIdx.x == 0 && at < count)
    y[at] = round_to<Real>(silu_of(promote(x[at])));
}
