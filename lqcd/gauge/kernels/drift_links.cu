// U' = exp(i step p_a lambda_a) U, projected to SU(3) so that rounding errors do not pile up.
// Without momenta it only projects.
#include "su3.h"

LQCD_FN void work(const Args& a, int item, int mu, double*) {
  const long long link = 4ll * item + mu;
  Colour u = ((const Colour*)a.from)[link];
  if (a.momenta) u = exponential(a.step * generator((const double*)a.momenta + 8 * link)) * u;
  ((Colour*)a.to)[link] = special_unitary(u);
}
