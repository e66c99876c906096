// The insertions of the action a.weight Re x^dagger gamma_5 A y / (kappa csw) at fixed x and y.
#include "insertion.h"

LQCD_FN void work(const Args& a, int item, int, double*) {
  Complex left[12], right[12];
  UNROLL for (int k = 0; k < 12; k++) {
    left[k] = (k < 6 ? 1.0 : -1.0) * conj(((const Complex*)a.x)[12ll * item + k]);
    right[k] = ((const Complex*)a.y)[12ll * item + k];
  }
  add_insertions(a.insertions, item, a.weight,
                 [&](int block, int r, int c) { return right[6 * block + r] * left[6 * block + c]; });
}
