// The real scalar product of two arrays of a.items * a.pairs complex numbers.
#include "colour.h"

LQCD_FN void work(const Args& a, int item, int, double* sums) {
  double sum = 0;
  for (long long k = 0; k < a.pairs; k++)
    sum +=
        (conj(((const Complex*)a.left)[k * a.items + item]) * ((const Complex*)a.right)[k * a.items + item])
            .re;
  sums[0] += sum;
}
