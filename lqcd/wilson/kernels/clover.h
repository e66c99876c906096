// The clover term A = 1 + i kappa csw sum sigma F from a gauge field, and stored blocks entry by entry.
#include "colour.h"
#include "matrices.h"

// F_mu_nu, which is anti-Hermitian and keeps its trace.
LQCD_FN Colour field_strength(const char* gauge, const Place& origin, int mu, int nu) {
  Colour leaves = diagonal<3>({0, 0});
  ROLLED for (int leaf = 0; leaf < 4; leaf++) {
    Place place = origin;
    Colour path = diagonal<3>({1, 0});
    // The four leaves are the cyclic shifts of the steps +mu, +nu, -mu, -nu.
    ROLLED for (int k = leaf; k < leaf + 4; k++)
      path = path * cross(gauge, place, k % 2 ? nu : mu, k % 4 < 2 ? 1 : -1);
    leaves = leaves + path;
  }
  return 0.125 * (leaves - adjoint(leaves));
}

// Store a block of `matrices.h`, whose index is 3 spin + colour, given entry(i, j) of what it adds to 1.
template <int Block, class Entry> LQCD_FN void put_block(double* m, Entry entry) {
  ROLLED for (int i = 0; i < (Block == CLOVER_BLOCK ? 3 : 6); i++) {
    ROLLED for (int j = i; j < 6; j++) {
      const Complex value = entry(i, j);
      const int r = i % 3, c = j % 3, d = i < 3 ? 0 : 27;
      const int place = i == j ? d + r : i < 3 && j >= 3 ? 9 + 2 * (3 * r + c) : d + 1 + 2 * (r + c);
      m[place] = value.re;
      if (i != j) m[place + 1] = value.im;
    }
  }
}

// Entry (i, j) of a stored block, with its 1.
template <int Block> LQCD_FN Complex block_entry(const double* m, int i, int j) {
  const int r = i % 3, c = j % 3;
  if (i < 3 && j >= 3) return {m[9 + 2 * (3 * r + c)], m[10 + 2 * (3 * r + c)]};
  if (i >= 3 && j < 3) return {m[9 + 2 * (3 * c + r)], -m[10 + 2 * (3 * c + r)]};
  const double* d = i >= 3 && Block == GENERAL_BLOCK ? m + 27 : m;
  const double sign = i >= 3 && Block == CLOVER_BLOCK ? -1 : 1;
  return {(i == j) + sign * hermitian_real(d, r, c), sign * hermitian_imaginary(d, r, c)};
}

template <int Block> LQCD_FN Square<6> expanded(const double* m) {
  return tabulate<6>([&](int i, int j) { return block_entry<Block>(m, i, j); });
}

// A block of A - 1 is sum_l sigma_l H_l, with H_l = i kappa csw (+-F_tl - F_jk) for j, k, l cyclic.
LQCD_FN void clover_term(const char* gauge, const Place& place, double kappa_csw,
                         double (&stored)[2 * CLOVER_BLOCK]) {
  Colour h[2][3];
  ROLLED for (int l = 0; l < 3; l++) {
    Colour f[2];
    ROLLED for (int electric = 0; electric < 2; electric++)
      f[electric] = Complex{0, kappa_csw} *
                    field_strength(gauge, place, electric ? 3 : (l + 1) % 3, electric ? l : (l + 2) % 3);
    h[0][l] = f[1] - f[0], h[1][l] = -1.0 * (f[1] + f[0]);
  }
  ROLLED for (int chirality = 0; chirality < 2; chirality++) {
    const Colour* h_of = h[chirality];
    put_block<CLOVER_BLOCK>(stored + CLOVER_BLOCK * chirality, [&](int i, int j) {
      return j < 3 ? h_of[2].e[i][j] : h_of[0].e[i][j - 3] + Complex{0, -1} * h_of[1].e[i][j - 3];
    });
  }
}
