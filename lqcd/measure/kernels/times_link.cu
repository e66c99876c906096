// U_mu(n) psi(n), or with a.dagger U_mu(n)^dagger psi(n), on arrays as users hold them.
#include "colour.h"

LQCD_FN void work(const Args& a, int item, int, double*) {
  Colour u = ((const Colour*)a.links)[4ll * item + a.mu];
  if (a.dagger) u = adjoint(u);
  UNROLL for (int spin = 0; spin < 4; spin++) {
    const long long first = 12ll * item + 3 * spin;
    const Complex* from = (const Complex*)a.from + first;
    const Complex psi[3] = {from[0], from[1], from[2]};
    UNROLL for (int r = 0; r < 3; r++)
      ((Complex*)a.to)[first + r] = u.e[r][0] * psi[0] + u.e[r][1] * psi[1] + u.e[r][2] * psi[2];
  }
}
