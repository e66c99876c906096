// Site matrices of NUMBERS reals, from double to Store.
#include "matrices.h"

LQCD_FN void work(const Args& a, int item, int, double*) {
  Record<2 * NUMBERS> record;
  record.fetch(a.from, item);
  double numbers[NUMBERS];
  decode<double, NUMBERS>(record, 0, numbers);
  store_numbers<Store>(a.to, item, numbers);
}
