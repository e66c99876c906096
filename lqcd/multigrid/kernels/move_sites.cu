// Copy sites between coarse vectors. A row of a.moves is the source's number and site, and the target's.
// The second half of a site's components is multiplied by a.lower_sign, so -1 applies gamma_5.
#include "coarse.h"

LQCD_FN void work(const Args& a, int item, int column, double*) {
  const int* move = (const int*)a.moves + 4 * (item / a.components);
  const int component = item % a.components;
  const float sign = 2 * component < a.components ? 1 : a.lower_sign;
  const Pair x = coarse_column(a.sources[move[0]], column, a.source_strides[move[0]])[move[1] * a.components + component];
  Pair* to = coarse_column(a.targets[move[2]], column, a.target_strides[move[2]]);
  to[move[3] * a.components + component] = {sign * x.re, sign * x.im};
  clear_padding(a, item, a.components, column);
}
