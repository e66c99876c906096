// One step of Gaussian smearing. An item is a slice and one of its a.sites sites, and a group is a spinor.
// a.neighbours is [mu, forwards or backwards, site], and holds the slots of the six neighbours.
#include "slices.h"

LQCD_FN void work(const Args& a, int item, int spinor, double*) {
  const int slice = item / a.sites, site = item % a.sites, column = slice * a.groups + spinor;
  const char* from = column_at<12>(a, a.from, column);
  int neighbours[6];
  UNROLL for (int hop = 0; hop < 6; hop++)
    neighbours[hop] = ((const int*)a.neighbours)[hop * a.sites + site];
  Numbers<12> sum = load_numbers<12>(from, site);
  UNROLL for (int k = 0; k < 12; k++)
    sum.e[k] = a.own_weight * sum.e[k];
  UNROLL for (int hop = 0; hop < 6; hop++) {
    const bool back = hop % 2;
    const Numbers<9> u = load_numbers<9>(column_at<9>(a, a.links, 3 * slice + hop / 2), back ? neighbours[hop] : site);
    const Numbers<12> psi = load_numbers<12>(from, neighbours[hop]);
    UNROLL for (int r = 0; r < 3; r++) {
      UNROLL for (int c = 0; c < 3; c++) {
        const Complex entry = a.hop_weight * (back ? conj(u.e[3 * c + r]) : u.e[3 * r + c]);
        UNROLL for (int spin = 0; spin < 4; spin++) {
          const Complex factor = psi.e[3 * spin + c];
          Complex& total = sum.e[3 * spin + r];
          total.re = total.re + entry.re * factor.re - entry.im * factor.im;
          total.im = total.im + entry.re * factor.im + entry.im * factor.re;
        }
      }
    }
  }
  store_numbers<12>(column_at<12>(a, a.to, column), site, sum);
}
