// Copy sites between coarse vectors. A row of a.moves is the source's number and site, and the target's.
#include "coarse.h"

LQCD_FN void work(const Args& a, int item, int column, double*) {
  const int* move = (const int*)a.moves + 4 * (item / a.components);
  const Pair* from = coarse_column(a.sources[move[0]], column, a.source_strides[move[0]]);
  Pair* to = coarse_column(a.targets[move[2]], column, a.target_strides[move[2]]);
  to[move[3] * a.components + item % a.components] = from[move[1] * a.components + item % a.components];
  clear_padding(a, item, a.components, column);
}
