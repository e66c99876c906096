// Links in double with FROM_REALS, to links in Store with LINK_REALS.
#include "matrices.h"

LQCD_FN void work(const Args& a, int item, int group, double*) {
  const char* from = a.from + 8ll * FROM_REALS * a.items * group;
  char* to = a.to + 4ll * LINK_WORDS<Store, LINK_REALS> * a.items * group;
  store_link<Store, LINK_REALS>(to, item, load_link<double, FROM_REALS, true>(from, item).v);
}
