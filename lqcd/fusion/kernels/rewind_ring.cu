// Bring the newest vector of a ring back to its first slot. A group is one column.
#include "spinor.h"

LQCD_FN int newest(const Args& a, int column) {
  return ((const double*)a.state)[column / FLAVOURS * a.state_size + a.pending];
}

#define LQCD_GATED
LQCD_FN bool wanted(const Args& a, int column) { return newest(a, column) > 0; }

LQCD_FN void work(const Args& a, int item, int column, double*) {
  char* from = column_of<Store>(a.ring, newest(a, column) * a.groups + column, a.padded);
  copy_record<WORDS<Store, 24>>(column_of<Store>(a.ring, column, a.padded), from, item);
}
