// The clover term A = 1 + i kappa csw sum sigma F from a gauge field, and the inverse of the site term.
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

// These store the 3x3 part of m that begins at the given row and column.
template <int N> LQCD_FN void put_hermitian(double* d, const Square<N>& m, int first) {
  for (int r = 0; r < 3; r++) {
    d[r] = m.e[first + r][first + r].re;
    for (int c = r + 1; c < 3; c++)
      d[1 + 2 * (r + c)] = m.e[first + r][first + c].re, d[2 + 2 * (r + c)] = m.e[first + r][first + c].im;
  }
}

template <int N> LQCD_FN void put_general(double* y, const Square<N>& m, int column) {
  for (int r = 0; r < 3; r++)
    for (int c = 0; c < 3; c++)
      y[2 * (3 * r + c)] = m.e[r][column + c].re, y[2 * (3 * r + c) + 1] = m.e[r][column + c].im;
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
    const Colour y = h[chirality][0] + Complex{0, -1} * h[chirality][1];
    put_hermitian(stored + CLOVER_BLOCK * chirality, h[chirality][2], 0);
    put_general(stored + CLOVER_BLOCK * chirality + 9, y, 0);
  }
}

// A block as a matrix, whose index is 3 spin + colour.
template <int Block> LQCD_FN Square<6> expanded(const double* m) {
  const Square<6> stored = tabulate<6>([&](int i, int j) {
    const int r = i % 3, c = j % 3;
    if (i < 3 && j >= 3) return Complex{m[9 + 2 * (3 * r + c)], m[10 + 2 * (3 * r + c)]};
    if (i >= 3 && j < 3) return Complex{m[9 + 2 * (3 * c + r)], -m[10 + 2 * (3 * c + r)]};
    const double* d = i >= 3 && Block == GENERAL_BLOCK ? m + 27 : m;
    return (i >= 3 && Block == CLOVER_BLOCK ? -1.0 : 1.0) *
           Complex{hermitian_real(d, r, c), hermitian_imaginary(d, r, c)};
  });
  return stored + diagonal<6>({1, 0});
}

LQCD_FN void put_block(double* m, const Square<6>& hermitian) {
  const Square<6> stored = hermitian - diagonal<6>({1, 0});
  put_hermitian(m, stored, 0), put_general(m + 9, stored, 3), put_hermitian(m + 27, stored, 3);
}

// Gauss-Jordan with pivoting, since A need not be positive. Adds log |det| to `log_det`.
LQCD_FN Square<6> inverted(Square<6> m, double& log_det) {
  Square<6> inverse = diagonal<6>({1, 0});
  double det2 = 1;
  ROLLED for (int k = 0; k < 6; k++) {
    int pivot = k;
    for (int r = k + 1; r < 6; r++) pivot = norm2(m.e[r][k]) > norm2(m.e[pivot][k]) ? r : pivot;
    det2 *= norm2(m.e[pivot][k]);
    const Complex reciprocal = (1 / norm2(m.e[pivot][k])) * conj(m.e[pivot][k]);
    for (int c = 0; c < 6; c++) {
      const Complex left = m.e[pivot][c], right = inverse.e[pivot][c];
      m.e[pivot][c] = m.e[k][c], inverse.e[pivot][c] = inverse.e[k][c];
      m.e[k][c] = reciprocal * left, inverse.e[k][c] = reciprocal * right;
    }
    ROLLED for (int r = 0; r < 6; r++) {
      const Complex factor = r == k ? Complex{0, 0} : m.e[r][k];
      for (int c = 0; c < 6; c++)
        m.e[r][c] = m.e[r][c] - factor * m.e[k][c],
        inverse.e[r][c] = inverse.e[r][c] - factor * inverse.e[k][c];
    }
  }
  log_det += 0.5 * log(det2);
  return inverse;
}

// G1 and G2 of `stencil.h`. The twist has the eigenvalues +-root, and going through (A +- root)^-1 avoids
// squaring the condition number.
LQCD_FN void inverse_parts(const Square<6>& a, Complex root, Square<6>& g1, Square<6>& g2, double& log_det) {
  Square<6> w[2];
  ROLLED for (int k = 0; k < 2; k++)
    w[k] = inverted(a + diagonal<6>((1.0 - 2 * k) * root), log_det);
  g1 = 0.5 * (w[0] + w[1]), g2 = w[0] * w[1];
}
