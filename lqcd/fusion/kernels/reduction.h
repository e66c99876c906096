// Finishing sums: the partial sums of the tiles, or those of the ranks, in a fixed order.
#include "platform.h"

template <int N> LQCD_FN void add_up(const Args& a, int system, double (&totals)[N]) {
  const double* lists[N];
  UNROLL for (int k = 0; k < N; k++)
    lists[k] = (const double*)a.lists[k] + (long long)system * a.system_strides[k];
  block_sums(lists, a.terms, a.term_stride, totals);
}
