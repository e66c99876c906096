// The insertions of log det (A^2 - T^2) on the even sites, which changes by 2 tr (dA G1).
#include "clover.h"
#include "geometry.h"
#include "insertion.h"

LQCD_FN void work(const Args& a, int item, int, double*) {
  Record<4 * GENERAL_BLOCK> record;
  record.fetch(a.g1, item);
  double stored[2 * GENERAL_BLOCK];
  decode<double, 2 * GENERAL_BLOCK>(record, 0, stored);
  const Square<6> g1[2] = {expanded<GENERAL_BLOCK>(stored), expanded<GENERAL_BLOCK>(stored + GENERAL_BLOCK)};
  const long long site = 2ll * item + Site(a, item).at[0] % 2;
  add_insertions(a.insertions, site, 2 * a.weight,
                 [&](int block, int r, int c) { return g1[block].e[r][c]; });
}
