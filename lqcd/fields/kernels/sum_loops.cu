// Sums 1 - Re tr / 3 over the plaquettes and, with a.rectangles, over the 2x1 loops.
#include "paths.h"

// Of the loop that goes out along one path and comes back along another.
LQCD_FN double deficit(const Colour& out, const Colour& other) {
  double trace = 0;
  UNROLL for (int r = 0; r < 3; r++)
    UNROLL for (int c = 0; c < 3; c++)
      trace += (out.e[r][c] * conj(other.e[r][c])).re;
  return 1 - trace / 3;
}

LQCD_FN void work(const Args& a, int item, int, double* sums) {
  const Place here = place_of(a, item, a.margins);
  ROLLED for (int plane = 0; plane < 12; plane++) {
    const int mu = plane / 3, nu = (mu + 1 + plane % 3) % 4;
    if (mu < nu)
      sums[0] += deficit(link_at(a.gauge, here, mu), three_steps(a.gauge, here, nu, 1, mu, 1, nu, -1));
    if (a.rectangles)
      sums[1] += deficit(three_steps(a.gauge, here, mu, 1, mu, 1, nu, 1),
                         three_steps(a.gauge, here, nu, 1, mu, 1, mu, 1));
  }
}
