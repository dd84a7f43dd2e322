// The beta divergence of a model's value from the data's, with scikit-learn's guards. It is the sum
// of a term that depends on the model alone and one that is zero where the data is.
#pragma once
#include "linalg/products/weighting.cuh"

template <class Real>
__device__ inline Real model_term(Real model, Real beta) {
  if (beta == 2) return model * model / 2;
  if (beta == 1) return model;
  return beta == 0 ? -1 : pow(model, beta) / beta;
}

template <class Real>
__device__ inline Real data_term(Real x, Real model, Real beta, Real least_base) {
  if (beta == 2) return x * (x / 2 - model);
  if (x <= least_base) return 0;
  model = max(model, least_base);
  if (beta == 1) return x * log(x / model) - x;
  if (beta == 0) return x / model - log(x / model);
  return (pow(x, beta) - beta * x * pow(model, beta - 1)) / (beta * (beta - 1));
}

__device__ inline double divergence(double x, double model, double beta, double least_base) {
  return beta == 2 ? (x - model) * (x - model) / 2
                   : data_term(x, model, beta, least_base) + model_term(model, beta);
}

// The same in float32, written so that its error follows x - model, which is small in a good fit.
__device__ inline float divergence(float x, float model, float beta, float least_base) {
  if (beta == 2) return (x - model) * (x - model) / 2;
  if (x <= least_base || model < least_base)
    return data_term(x, model, beta, least_base) + model_term(model, beta);
  const float excess = (x - model) / model;
  const float log_ratio = excess > -0.5f ? log1pf(excess) : logf(x / model);
  if (beta == 1) return x * log_ratio - (x - model);
  if (beta == 0) return excess - log_ratio;
  // Taking a factor of x / model out keeps the digits for a beta near 1.
  const float bent = beta < 0.5f
                         ? (expm1f(beta * log_ratio) - beta * excess) / (beta - 1)
                         : x / model * (expm1f((beta - 1) * log_ratio) / (beta - 1)) - excess;
  return pow(model, beta) * bent / beta;
}
