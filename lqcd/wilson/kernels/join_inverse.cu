// The even-site inverse of one flavour as one matrix in Store: G1 - i twist gamma_5 G2, in whole blocks.
#include "clover.h"

LQCD_FN void work(const Args& a, int item, int, double*) {
  SiteMatrix<double, GENERAL_BLOCK, false> first, second;
  first.fetch(a.first, item), second.fetch(a.second, item);
  double whole[2 * WHOLE_BLOCK];
  UNROLL for (int chirality = 0; chirality < 2; chirality++) {
    const Numbers<double, GENERAL_BLOCK> g1 = first.block(chirality), g2 = second.block(chirality);
    const Complex twist = {0, chirality ? -a.twist : a.twist};
    UNROLL for (int n = 0; n < 36; n++) {
      const int i = n / 6, j = n % 6;
      const Complex entry =
          block_entry<GENERAL_BLOCK>(g1.v, i, j) - twist * block_entry<GENERAL_BLOCK>(g2.v, i, j);
      double* place = whole + WHOLE_BLOCK * chirality + whole_place(i, j);
      place[0] = entry.re - (i == j), place[1] = entry.im;
    }
  }
  store_numbers<Store>(a.to, item, whole);
}
