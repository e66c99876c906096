// U' = exp(i step p_a lambda_a) U, projected to SU(3) so that rounding errors do not pile up.
// Without momenta it only projects.
#include "su3.h"

// A Taylor series of x / 2^n, then squared n times. Since x^3 = t x + d, a power of x is three numbers.
LQCD_FN Colour exponential(Colour x) {
  int halvings = 0;
  for (double size2 = norm2(x); size2 > 0.25 && halvings < 60; size2 /= 4) x = 0.5 * x, halvings++;
  const Colour x2 = x * x;
  const double t = -0.5 * norm2(x);
  Complex d = {0, 0}, f[3] = {{1, 0}, {0, 0}, {0, 0}};
  UNROLL for (int r = 0; r < 3; r++)
    UNROLL for (int c = 0; c < 3; c++)
      d = d + (1.0 / 3) * (x2.e[r][c] * x.e[c][r]);
  UNROLL for (int k = 14; k > 0; k--) {
    const Complex top = f[2];
    f[2] = (1.0 / k) * f[1], f[1] = (1.0 / k) * (f[0] + t * top),
    f[0] = Complex{1, 0} + (1.0 / k) * (d * top);
  }
  Colour result = diagonal<3>(f[0]) + f[1] * x + f[2] * x2;
  ROLLED for (int k = 0; k < halvings; k++)
    result = result * result;
  return result;
}

LQCD_FN void work(const Args& a, int item, int mu, double*) {
  const long long link = 4ll * item + mu;
  Colour u = ((const Colour*)a.from)[link];
  if (a.momenta) u = exponential(a.step * generator((const double*)a.momenta + 8 * link)) * u;
  ((Colour*)a.to)[link] = special_unitary(u);
}
