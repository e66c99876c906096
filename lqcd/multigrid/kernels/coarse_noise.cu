// Gaussian numbers on the coarse sites in a.members. An item is one number, and a group one column.
#include "coarse.h"
#include "philox.h"

LQCD_FN void work(const Args& a, int item, int column, double*) {
  Random random(a, ((const int*)a.members)[item / a.components]);
  random.counter[2] = item % a.components, random.counter[3] = column;
  const Complex z = random.normal();
  coarse_column(a.to, column, a.to_stride)[item] = {float(z.re), float(z.im)};
  clear_padding(a, item, a.components, column);
}
