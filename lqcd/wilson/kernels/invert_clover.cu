// G1 and G2 of `site_terms.h` from the clover term. Sums the singular blocks, |G2 - G1^2|^2, |G1|^2,
// log |det (A^2 - T^2)| and |G2 - G1^2|^2 |G2 + G1^2|^2. It works in place, since a GPU reserves the stack
// for every thread that it can hold.
#include "clover.h"

LQCD_FN void swap(Complex& a, Complex& b) {
  const Complex kept = a;
  a = b, b = kept;
}

// Gauss-Jordan with pivoting, since A need not be positive. Returns log |det|.
LQCD_FN double invert(Square<6>& m) {
  int pivots = 0;  // three bits each
  double det2 = 1;
  ROLLED for (int k = 0; k < 6; k++) {
    int pivot = k;
    for (int r = k + 1; r < 6; r++) pivot = norm2(m.e[r][k]) > norm2(m.e[pivot][k]) ? r : pivot;
    pivots |= pivot << 3 * k;
    for (int c = 0; c < 6; c++) swap(m.e[k][c], m.e[pivot][c]);
    det2 *= norm2(m.e[k][k]);
    const Complex reciprocal = (1 / norm2(m.e[k][k])) * conj(m.e[k][k]);
    m.e[k][k] = {1, 0};
    for (int c = 0; c < 6; c++) m.e[k][c] = reciprocal * m.e[k][c];
    ROLLED for (int r = 0; r < 6; r++) {
      if (r == k) continue;
      const Complex factor = m.e[r][k];
      m.e[r][k] = {0, 0};
      for (int c = 0; c < 6; c++) m.e[r][c] = m.e[r][c] - factor * m.e[k][c];
    }
  }
  ROLLED for (int k = 5; k >= 0; k--)
    for (int r = 0; r < 6; r++) swap(m.e[r][k], m.e[r][pivots >> 3 * k & 7]);
  return 0.5 * log(det2);
}

LQCD_FN void work(const Args& a, int item, int, double* sums) {
  Record<4 * CLOVER_BLOCK> record;
  record.fetch(a.clover, item);
  double clover[2 * CLOVER_BLOCK], first[2 * GENERAL_BLOCK], second[2 * GENERAL_BLOCK];
  decode<double, 2 * CLOVER_BLOCK>(record, 0, clover);
  ROLLED for (int chirality = 0; chirality < 2; chirality++) {
    // The twist has the eigenvalues +-root. Going through (A +- root)^-1 does not square the condition
    // number.
    Square<6> w[2];
    ROLLED for (int k = 0; k < 2; k++) {
      ROLLED for (int n = 0; n < 36; n++) {
        const Complex root = (n % 7 ? 0.0 : 1.0 - 2 * k) * Complex{a.root_re, a.root_im};
        w[k].e[n / 6][n % 6] =
            block_entry<CLOVER_BLOCK>(clover + CLOVER_BLOCK * chirality, n / 6, n % 6) + root;
      }
      sums[3] += invert(w[k]);
    }
    sums[0] += !(norm2(w[0]) + norm2(w[1]) < a.singular_norm2);

    const auto g1 = [&](int i, int j) { return 0.5 * (w[0].e[i][j] + w[1].e[i][j]); };
    put_block<GENERAL_BLOCK>(first + GENERAL_BLOCK * chirality, [&](int i, int j) {
      sums[2] += (i == j ? 1 : 2) * norm2(g1(i, j));
      return g1(i, j) - Complex{double(i == j), 0};
    });
    double difference2 = 0, sum2 = 0;
    put_block<GENERAL_BLOCK>(second + GENERAL_BLOCK * chirality, [&](int i, int j) {
      Complex g2 = {0, 0}, square = {0, 0};
      for (int k = 0; k < 6; k++)
        g2 = g2 + w[0].e[i][k] * w[1].e[k][j], square = square + g1(i, k) * g1(k, j);
      difference2 += (i == j ? 1 : 2) * norm2(g2 - square);
      sum2 += (i == j ? 1 : 2) * norm2(g2 + square);
      return g2 - Complex{double(i == j), 0};
    });
    sums[1] += difference2, sums[4] += difference2 * sum2;
  }
  store_numbers<double>(a.first, item, first);
  store_numbers<double>(a.second, item, second);
}
