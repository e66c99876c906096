// Gaussian numbers, [group, site, a.pairs]. With a.odd_only, zeros on the even sites.
#include "philox.h"

LQCD_FN void work(const Args& a, int item, int group, double*) {
  int parity = 0;
  for (int mu = 0, rest = item; mu < 4; rest /= a.extents[mu++])
    parity += a.origin[mu] + rest % a.extents[mu];
  Random random(a, item);
  random.counter[1] += unsigned(group * a.pairs) << 16;
  Complex* numbers = (Complex*)a.field + ((long long)group * a.items + item) * a.pairs;
  for (int k = 0; k < a.pairs; k++)
    numbers[k] = a.odd_only && parity % 2 == 0 ? Complex{0, 0} : a.width * random.normal();
}
