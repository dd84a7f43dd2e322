// The mini-batch update of the transpose of H. A batch's numerators and denominators are added to
// running ones, which decay, and the factor becomes a power of their ratio. Results under
// `negligible` become zero.
//
// All rows share one row of denominators if `denominator_stride` is 0.
#include "linalg/products/weighting.cuh"
#include "nmf/update.cuh"

struct Blend {
  double decay;
  double power;
  double negligible;
  double for_zero_sum;  // Stands in for a shared denominator of zero, before the penalties.
  int denominator_stride;
};

template <class Real>
__global__ void blend_update(Real* factor, const Real* numerators, const Real* denominators,
                             Real* running_numerators, Real* running_denominators, Update update,
                             Blend blend) {
  const Real decay = blend.decay, power = blend.power;
  for (const int64_t item : grid_stride(int64_t(update.rows) * update.width)) {
    Unravel index{item};
    const int column = index.next(update.width);
    if (column >= update.rank) continue;
    const Real value = factor[item],
               sum = denominators[index.rest * blend.denominator_stride + column];
    const Real denominator =
        (sum == 0 ? Real(blend.for_zero_sum) : sum) + Real(update.l1) + Real(update.l2) * value;
    const Real above = decay * running_numerators[item] +
                       numerators[item] * (power == 1 ? value : raised(value, 1 / power));
    const Real below =
        decay * running_denominators[item] + (denominator == 0 ? Real(kForZero) : denominator);
    running_numerators[item] = above, running_denominators[item] = below;
    const Real blended = power == 1 ? above / below : raised(above / below, power);
    factor[item] = blended < Real(blend.negligible) ? 0 : blended;
  }
}
