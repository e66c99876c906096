// Between one parity of users' spinors, [site, spin, colour], and a column of a field in double.
// With a.both_parities, the spinors of the other parity lie between them.
#include "geometry.h"
#include "spinor.h"

LQCD_FN void work(const Args& a, int item, int, double*) {
  double* plain = (double*)a.plain + 24ll * (a.both_parities ? 2 * item + Site(a, item).at[0] % 2 : item);
#ifdef LQCD_GPU
  plain = (double*)__builtin_assume_aligned(plain, 16);  // so that a complex number is one access
#endif
  Spinor<double> s;
  if constexpr (OUTWARD) s = a.factor * load_spinor<double>(a.column, item);
  UNROLL for (int k = 0; k < 6; k++) {
    UNROLL for (int i = 0; i < 4; i++) {
      double& entry = plain[6 * (2 * (k / 3) + i / 2) + 2 * (k % 3) + i % 2];
      if constexpr (OUTWARD)
        entry = s.q[k].v[i];
      else
        s.q[k].v[i] = entry;
    }
  }
  if constexpr (!OUTWARD) store<double>(a.column, item, s);
}
