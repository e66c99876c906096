// The group and its algebra, on a rank's block with all its sites in the order [t, z, y, x].
// A link's momentum is eight reals p: the link moves as exp(i p_a lambda_a) U, with the Gell-Mann matrices.
#include "colour.h"

constexpr double ROOT_THIRD = 0.57735026918962576451;

// Needs a.extents, and the margins of the arrays that it is to index.
LQCD_FN Place place_of(const Args& a, int site, const int (&margins)[4]) {
  int at[4];
  UNROLL for (int mu = 0; mu < 4; mu++)
    at[mu] = site % a.extents[mu], site /= a.extents[mu];
  return Place(at, a.extents, margins);
}

// The product along three steps from `place`, each a direction and +1 or -1.
LQCD_FN Colour three_steps(const char* gauge, Place place, int mu1, int step1, int mu2, int step2, int mu3,
                           int step3) {
  const Colour first = cross(gauge, place, mu1, step1);
  const Colour second = cross(gauge, place, mu2, step2);
  return first * second * cross(gauge, place, mu3, step3);
}

// Gram-Schmidt on two rows, and their cross product for the third.
LQCD_FN Colour special_unitary(Colour u) {
  UNROLL for (int r = 0; r < 2; r++) {
    Complex overlap = {0, 0};
    double length2 = 0;
    UNROLL for (int c = 0; c < 3 * r; c++)
      overlap = overlap + conj(u.e[0][c]) * u.e[1][c];
    UNROLL for (int c = 0; c < 3 * r; c++)
      u.e[1][c] = u.e[1][c] - overlap * u.e[0][c];
    UNROLL for (int c = 0; c < 3; c++)
      length2 += norm2(u.e[r][c]);
    const double scale = 1 / sqrt(length2);
    UNROLL for (int c = 0; c < 3; c++)
      u.e[r][c] = scale * u.e[r][c];
  }
  UNROLL for (int c = 0; c < 3; c++)
    u.e[2][c] = conj(u.e[0][(c + 1) % 3] * u.e[1][(c + 2) % 3] - u.e[0][(c + 2) % 3] * u.e[1][(c + 1) % 3]);
  return u;
}

// i p_a lambda_a
LQCD_FN Colour generator(const double* p) {
  return {{{{0, p[2] + ROOT_THIRD * p[7]}, {p[1], p[0]}, {p[4], p[3]}},
           {{-p[1], p[0]}, {0, -p[2] + ROOT_THIRD * p[7]}, {p[6], p[5]}},
           {{-p[4], p[3]}, {-p[6], p[5]}, {0, -2 * ROOT_THIRD * p[7]}}}};
}

// Subtract the gradient of an action that changes by Re tr (X g) when the link changes by X U.
LQCD_FN void kick(char* momenta, int site, int mu, const Colour& g) {
  double* p = (double*)momenta + 8 * (4ll * site + mu);
  p[0] += g.e[1][0].im + g.e[0][1].im, p[1] += g.e[0][1].re - g.e[1][0].re;
  p[3] += g.e[2][0].im + g.e[0][2].im, p[4] += g.e[0][2].re - g.e[2][0].re;
  p[5] += g.e[2][1].im + g.e[1][2].im, p[6] += g.e[1][2].re - g.e[2][1].re;
  p[2] += g.e[0][0].im - g.e[1][1].im;
  p[7] += ROOT_THIRD * (g.e[0][0].im + g.e[1][1].im - 2 * g.e[2][2].im);
}
