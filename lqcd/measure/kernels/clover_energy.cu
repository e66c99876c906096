// Sums -tr G^2 over the six planes, and -tr (G_tx G_yz + G_ty G_zx + G_tz G_xy), where G is the clover
// field strength without its trace.
#include "clover.h"
#include "su3.h"

LQCD_FN void work(const Args& a, int item, int, double* sums) {
  const Place here = place_of(a, item, a.margins);
  ROLLED for (int l = 0; l < 3; l++) {
    const Colour electric = traceless(field_strength(a.gauge, here, 3, l));
    const Colour magnetic = traceless(field_strength(a.gauge, here, (l + 1) % 3, (l + 2) % 3));
    sums[0] += norm2(electric) + norm2(magnetic);
    UNROLL for (int r = 0; r < 3; r++)
      UNROLL for (int c = 0; c < 3; c++)
        sums[1] += (electric.e[r][c] * conj(magnetic.e[r][c])).re;
  }
}
