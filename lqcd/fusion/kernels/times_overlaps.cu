// Multiply the real weights in a basis's table by the sums of overlaps.cu, so that combination.cu can follow
// at once. An item is one weight. The flavours of a right-hand side are added up.
#include "platform.h"

LQCD_FN void work(const Args& a, int item, int, double*) {
  const int k = item / a.columns, first_column = item % a.columns / a.flavours * a.flavours;
  double re = 0, im = 0;
  for (int column = first_column; column < first_column + a.flavours; column++) {
    const double* total = (const double*)a.totals + 2 * ((k / a.at_once * a.columns + column) * a.at_once + k % a.at_once);
    re += total[0], im += total[1];
  }
  double* weight = (double*)a.basis + a.length + 2 * item;
  weight[1] = weight[0] * im;
  weight[0] *= re;
}
