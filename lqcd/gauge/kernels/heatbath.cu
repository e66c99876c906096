// For the Wilson action, renew the links along a.mu on the sites of one parity in three SU(2) subgroups
// (Cabibbo and Marinari, 1982): by a heatbath, or with a.reflect by overrelaxation.
#include "philox.h"
#include "su3.h"

// The matrix [[a, b], [-conj(b), conj(a)]].
struct Quaternion {
  Complex a, b;
};
LQCD_FN Quaternion operator*(Quaternion p, Quaternion q) {
  return {p.a * q.a - p.b * conj(q.b), p.a * q.b + p.b * conj(q.a)};
}

// A number with the density sqrt(1 - x^2) exp(alpha x). Either method accepts over half of its proposals.
LQCD_FN double half_trace(Random& random, double alpha) {
  for (int attempt = 0; attempt < 1000; attempt++) {
    const Complex u = random.uniform();
    if (alpha > 2) {  // Kennedy and Pendleton, 1985
      const Complex v = random.uniform();
      const double cosine = cos(TWO_PI * v.re), drop = -(log(u.re) + cosine * cosine * log(u.im)) / alpha;
      if (v.im * v.im <= 1 - drop / 2) return 1 - drop;
    } else {  // Creutz, 1980
      const double x = alpha < 1e-8 ? 2 * u.re - 1 : 1 + log(u.re + (1 - u.re) * exp(-2 * alpha)) / alpha;
      if (u.im * u.im <= 1 - x * x) return x;
    }
  }
  return 1;
}

LQCD_FN Quaternion drawn(Random& random, double alpha) {
  const double x = half_trace(random, alpha), radius = sqrt(1 - x * x);
  const Complex u = random.uniform();
  const double height = 2 * u.re - 1, across = radius * sqrt(1 - height * height);
  return {{x, radius * height}, across * Complex{cos(TWO_PI * u.im), sin(TWO_PI * u.im)}};
}

LQCD_FN void rotate_rows(Colour& m, Quaternion q, int i, int j) {
  UNROLL for (int c = 0; c < 3; c++) {
    const Complex upper = m.e[i][c], lower = m.e[j][c];
    m.e[i][c] = q.a * upper + q.b * lower, m.e[j][c] = conj(q.a) * lower - conj(q.b) * upper;
  }
}

LQCD_FN void work(const Args& a, int item, int, double*) {
  const Place even_x = place_of(a, 2 * item, a.margins);
  int parity = a.parity;
  UNROLL for (int mu = 0; mu < 4; mu++)
    parity += a.origin[mu] + even_x.at[mu] - a.margins[mu];
  const int site = 2 * item + parity % 2;
  const Place start = even_x.moved(0, parity % 2), end = start.moved(a.mu, 1);
  Colour staples = diagonal<3>({0, 0});
  ROLLED for (int side = 0; side < 6; side++) {
    const int nu = (a.mu + 1 + side / 2) % 4, s = side % 2 ? -1 : 1;
    staples = staples + three_steps(a.gauge, end, nu, s, a.mu, -1, nu, -s);
  }
  Random random(a, site);
  Colour link = link_at(a.gauge, start, a.mu), loops = link * staples;
  UNROLL for (int subgroup = 0; subgroup < 3; subgroup++) {
    const int i = subgroup / 2, j = subgroup ? 2 : 1;
    // A rotation q gives Re tr (q loops) = size Re tr (q / best), plus a constant.
    const Complex p = 0.5 * (conj(loops.e[i][i]) + loops.e[j][j]),
                  r = 0.5 * (conj(loops.e[j][i]) - loops.e[i][j]);
    const double size = sqrt(norm2(p) + norm2(r));
    const Quaternion best =
        size > 0 ? Quaternion{(1 / size) * p, (1 / size) * r} : Quaternion{{1, 0}, {0, 0}};
    const Quaternion rotation = (a.reflect ? best : drawn(random, 2 * a.beta * size / 3)) * best;
    rotate_rows(link, rotation, i, j), rotate_rows(loops, rotation, i, j);
  }
  link = special_unitary(link);
#if LINKS_IN_PLANES
  UNROLL for (int k = 0; k < 9; k++)
    ((Complex*)a.links)[number_of(start, a.mu, k / 3, k % 3)] = link.e[k / 3][k % 3];
#else
  ((Colour*)a.links)[4ll * site + a.mu] = link;
#endif
}
