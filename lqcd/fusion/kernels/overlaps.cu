// Inner products of a basis with a vector. A group is one column, and SUMS / 2 vectors of the basis.
#include "basis.h"

LQCD_FN void work(const Args& a, Index site, int group, Total* sums) {
  const int column = group % a.columns, first = group / a.columns * (SUMS / 2);
  const Spinor<R> v = other_vector(a, a.vector, column, site);
  UNROLL for (int k = 0; k < SUMS / 2; k++) {
    if (first + k < a.length) {
      const Spinor<R> u = basis_vector(a, first + k, column, site);
      sums[2 * k] += dot(u, v), sums[2 * k + 1] += dot(times_i(u), v);
    }
  }
}
