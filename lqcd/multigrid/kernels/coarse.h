// A coarse vector is [column, site, component] in float. Its columns are padded with zeros to whole tiles of
// spinors, so that the kernels of the fine lattice can add it up as if it were one of theirs.
#include "octets.h"

LQCD_FN Pair* coarse_column(char* vector, int column, int stride) { return (Pair*)vector + (long long)column * stride; }

// For the first `workers` items of whichever kernel writes a.to.
LQCD_FN void clear_padding(const Args& a, int item, int workers, int column) {
  if (item >= workers) return;
  for (int i = a.to_size + item; i < a.to_stride; i += workers) coarse_column(a.to, column, a.to_stride)[i] = {0, 0};
}
