// A vector, if there is one, plus a basis with complex weights. A group is one column.
// The weights follow the addresses in the basis's table, as [vector, column].
#include "basis.h"

LQCD_FN void work(const Args& a, Index site, int column, Total*) {
  Spinor<R> sum = {};
  if (a.start) sum = other_vector(a, a.start, column, site);
  for (int k = 0; k < a.length; k++) {
    const double* weight = (const double*)a.basis + a.length + 2 * (k * a.columns + column);
    const Spinor<R> u = basis_vector(a, k, column, site);
    sum = sum + R(weight[0]) * u + R(weight[1]) * times_i(u);
  }
  store<OfResult>(column_of<OfResult>(a.result, column, a.padded), site, sum);
}
