// The beta divergence of a model's value from the data's, with scikit-learn's guards. It is the sum
// of a term that depends on the model alone and one that is zero where the data is.
#pragma once
#include "linalg/products/weighting.cuh"

__device__ inline double model_term(double model, double beta) {
  if (beta == 2) return model * model / 2;
  if (beta == 1) return model;
  return beta == 0 ? -1 : pow(model, beta) / beta;
}

__device__ inline double data_term(double x, double model, double beta, double least_base) {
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

// The same two in float32, for a beta of 1 or 2.
__device__ inline float data_term(float x, float model, float beta, float least_base) {
  if (beta == 2) return x * (x / 2 - model);
  return x <= least_base ? 0 : x * logf(x / fmaxf(model, least_base)) - x;
}

// Its error follows x - model, which is small in a good fit.
__device__ inline float divergence(float x, float model, float beta, float least_base) {
  if (beta == 2) return (x - model) * (x - model) / 2;
  if (x <= least_base) return model;
  const float base = fmaxf(model, least_base);
  return x * log1pf(fmaxf((x - base) / base, 0x1p-24f - 1)) - (x - model);
}
