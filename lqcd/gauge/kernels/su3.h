// The group and its algebra, on a rank's block with all its sites in the order [t, z, y, x].
// A link's momentum is eight reals p: the link moves as exp(i p_a lambda_a) U, with the Gell-Mann matrices.
#include "paths.h"

constexpr double ROOT_THIRD = 0.57735026918962576451;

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

LQCD_FN Colour traceless(const Colour& f) {
  return f - diagonal<3>((1.0 / 3) * (f.e[0][0] + f.e[1][1] + f.e[2][2]));
}

// The exponential of a traceless anti-Hermitian matrix x.
// A Taylor series of x / 2^n, then squared n times. Since x^3 = t x + d, a power of x is three numbers.
LQCD_FN Colour exponential(Colour x) {
  int halvings = 0;
  for (double size2 = norm2(x); size2 > 0.25 && halvings < 60; size2 /= 4) x = 0.5 * x, halvings++;
  const Colour x2 = x * x;
  const double t = -0.5 * norm2(x);
  Complex d = {0, 0}, f[3] = {{1, 0}, {0, 0}, {0, 0}};
  UNROLL for (int r = 0; r < 3; r++)
    UNROLL for (int c = 0; c < 3; c++)
      d = d + (1.0 / 3) * (x2.e[r][c] * x.e[c][r]);
  UNROLL for (int k = 14; k > 0; k--) {
    const Complex top = f[2];
    f[2] = (1.0 / k) * f[1], f[1] = (1.0 / k) * (f[0] + t * top),
    f[0] = Complex{1, 0} + (1.0 / k) * (d * top);
  }
  Colour result = diagonal<3>(f[0]) + f[1] * x + f[2] * x2;
  ROLLED for (int k = 0; k < halvings; k++)
    result = result * result;
  return result;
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
