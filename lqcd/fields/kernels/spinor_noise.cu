// Gaussian numbers on the sites of one parity, in double. A group is one column.
#include "geometry.h"
#include "philox.h"
#include "spinor.h"

LQCD_FN void work(const Args& a, int item, int column, double*) {
  Random random(a, 2 * item + Site(a, item).at[0] % 2);
  random.counter[3] += column;
  Spinor<double> s;
  ROLLED for (int k = 0; k < 6; k++) {
    const Complex first = random.normal(), second = random.normal();
    s.q[k] = quad_of(first.re, first.im, second.re, second.im);
  }
  store<double>(column_of<double>(a.field, column, a.padded), item, s);
}
