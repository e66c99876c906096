// The insertions of the action a.weight Re x^dagger gamma_5 A y / (kappa csw) at fixed x and y, on the sites
// of one parity. The packed fields x and y are a.here. A loop over their flavours would spill registers.
#include "geometry.h"
#include "insertion.h"
#include "spinor_entries.h"

LQCD_FN void work(const Args& a, int item, int, double*) {
  const Spinor<double> x = load_spinor<double>(column_of<double>(a.here[0], a.flavour, a.padded), item);
  const Spinor<double> y = load_spinor<double>(column_of<double>(a.here[1], a.flavour, a.padded), item);
  Complex left[12], right[12];
  UNROLL for (int k = 0; k < 12; k++) {
    left[k] = (k < 6 ? 1.0 : -1.0) * conj(entry_of(x, k / 3, k % 3));
    right[k] = entry_of(y, k / 3, k % 3);
  }
  add_insertions(a.insertions, 2ll * item + Site(a, item).at[0] % 2, a.weight,
                 [&](int block, int r, int c) { return right[6 * block + r] * left[6 * block + c]; });
}
