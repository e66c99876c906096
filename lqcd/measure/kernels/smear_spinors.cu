// One step of Gaussian smearing. An item is a slice and one of its a.sites sites, and a group is a spinor.
// a.neighbours is [mu, forwards or backwards, site], and holds the slots of the six neighbours.
#include "slices.h"

LQCD_FN int neighbour_of(const Args& a, int site, int hop) { return ((const int*)a.neighbours)[hop * a.sites + site]; }

// The matrix that brings a neighbour to the site, times the weight of a hop.
LQCD_FN Numbers<9> weighted_link(const Args& a, int slice, int site, int hop) {
  const bool back = hop % 2;
  const Numbers<9> u = load_numbers<9>(column_at<9>(a, a.links, 3 * slice + hop / 2), back ? neighbour_of(a, site, hop) : site);
  Numbers<9> weighted;
  UNROLL for (int k = 0; k < 9; k++)
    weighted.e[k] = a.hop_weight * (back ? conj(u.e[k % 3 * 3 + k / 3]) : u.e[k]);
  return weighted;
}

#if STAGING_WARPS  // a GPU's block loads the links of its tile once, for all the spinors
__shared__ Complex staged_links[6][9][TILE];

LQCD_FN int site_of(const Args&, int item) { return item; }

LQCD_FN void stage(const Args& a, int item, int warp) {
  for (int hop = warp; hop < 6; hop += STAGING_WARPS) {
    const Numbers<9> u = weighted_link(a, item / a.sites, item % a.sites, hop);
    UNROLL for (int k = 0; k < 9; k++)
      staged_links[hop][k][lane_in_tile()] = u.e[k];
  }
}

LQCD_FN Numbers<9> link_of(const Args&, int, int, int hop) {
  Numbers<9> u;
  UNROLL for (int k = 0; k < 9; k++)
    u.e[k] = staged_links[hop][k][lane_in_tile()];
  return u;
}
#else
LQCD_FN Numbers<9> link_of(const Args& a, int slice, int site, int hop) { return weighted_link(a, slice, site, hop); }
#endif

LQCD_FN void work(const Args& a, int item, int spinor, double*) {
  const int slice = item / a.sites, site = item % a.sites, column = slice * a.groups + spinor;
  const char* from = column_at<12>(a, a.from, column);
  int neighbours[6];
  UNROLL for (int hop = 0; hop < 6; hop++)
    neighbours[hop] = neighbour_of(a, site, hop);
  Numbers<12> sum = load_numbers<12>(from, site);
  UNROLL for (int k = 0; k < 12; k++)
    sum.e[k] = a.own_weight * sum.e[k];
  UNROLL for (int hop = 0; hop < 6; hop++) {
    const Numbers<9> u = link_of(a, slice, site, hop);
    const Numbers<12> psi = load_numbers<12>(from, neighbours[hop]);
    UNROLL for (int k = 0; k < 9; k++) {
      UNROLL for (int spin = 0; spin < 4; spin++) {
        const Complex entry = u.e[k], factor = psi.e[3 * spin + k % 3];
        Complex& total = sum.e[3 * spin + k / 3];
        total.re = total.re + entry.re * factor.re - entry.im * factor.im;
        total.im = total.im + entry.re * factor.im + entry.im * factor.re;
      }
    }
  }
  store_numbers<12>(column_at<12>(a, a.to, column), site, sum);
}
