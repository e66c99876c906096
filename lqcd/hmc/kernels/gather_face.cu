// Copies the sites of a face out of two packed fields. A group is one flavour of one of them.
#include "spinor.h"

LQCD_FN void work(const Args& a, int item, int group, double*) {
  const int site = ((const int*)a.face)[item];
  if (site < 0) return;  // padding
  char* from = column_of<double>(group < a.flavours ? a.from[0] : a.from[1], group % a.flavours, a.padded);
  store<double>(column_of<double>(a.to, group, a.items), item, load_spinor<double>(from, site));
}
