// One step of stout or APE smearing. a.directions has bit mu set for the links that are smeared, and the
// staples lie in the planes of those directions.
#include "su3.h"

// The matrix of cofactors, which is the determinant times the transposed inverse.
LQCD_FN Colour cofactors(const Colour& m) {
  return tabulate<3>([&](int r, int c) {
    const int r1 = (r + 1) % 3, r2 = (r + 2) % 3, c1 = (c + 1) % 3, c2 = (c + 2) % 3;
    return m.e[r1][c1] * m.e[r2][c2] - m.e[r1][c2] * m.e[r2][c1];
  });
}

LQCD_FN Complex determinant(const Colour& m, const Colour& of_m) {
  return m.e[0][0] * of_m.e[0][0] + m.e[0][1] * of_m.e[0][1] + m.e[0][2] * of_m.e[0][2];
}

// V (V^dagger V)^(-1/2) by Newton's method (Higham, SIAM J. Sci. Stat. Comput. 7, 1160): the mean of V and
// its inverse adjoint, both scaled to the norm of a unitary matrix. A singular V gives NaN.
LQCD_FN Colour nearest_unitary(Colour v) {
  double change2 = 1;
  ROLLED for (int k = 0; k < 30 && change2 > 1e-20; k++) {
    const Colour minors = cofactors(v);
    const Complex det = determinant(v, minors);
    const Complex scale = sqrt(3 / (norm2(det) * norm2(minors))) * det;
    const Colour inverse = tabulate<3>([&](int r, int c) { return scale * conj(minors.e[r][c]); });
    v = sqrt(3 / norm2(v)) * v;
    change2 = norm2(v - inverse);
    v = 0.5 * (v + inverse);
  }
  return v;
}

// Divides a unitary matrix by the cube root of its determinant that is nearest to 1.
LQCD_FN Colour with_unit_determinant(const Colour& w) {
  const Complex det = determinant(w, cofactors(w));
  double phase = det.im < 0 ? -1.5707963267948966 : 1.5707963267948966;
  ROLLED for (int k = 0; k < 5; k++)  // adding the sine of the error triples the correct digits
    phase += det.im * cos(phase) - det.re * sin(phase);
  return Complex{cos(phase / 3), -sin(phase / 3)} * w;
}

LQCD_FN void work(const Args& a, int item, int mu, double*) {
  const Place here = place_of(a, item, a.margins);
  Colour u = link_at(a.gauge, here, mu);
  if (a.directions >> mu & 1) {
    Colour staples = diagonal<3>({0, 0});
    ROLLED for (int side = 0; side < 6; side++) {
      const int nu = (mu + 1 + side / 2) % 4, s = side % 2 ? -1 : 1;
      if (a.directions >> nu & 1) staples = staples + three_steps(a.gauge, here, nu, s, mu, 1, nu, -s);
    }
    if (a.stout) {
      const Colour loops = a.weight * staples * adjoint(u);
      u = exponential(traceless(0.5 * (loops - adjoint(loops)))) * u;
    } else {
      u = with_unit_determinant(nearest_unitary(u + a.weight * staples));
    }
  }
  ((Colour*)a.to)[4ll * item + mu] = u;
}
