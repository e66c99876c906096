// This rank's share of some sums, written where the host can pass it on.
#include "reduction.h"

LQCD_FN void finish(const Args& a, int system) {
  constexpr int count = sizeof a.lists / sizeof *a.lists;
  double totals[count];
  add_up(a, system, totals);
  if (is_leader()) {
    UNROLL for (int k = 0; k < count; k++)
      ((double*)a.shares)[system * count + k] = totals[k];
  }
}
