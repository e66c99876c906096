// The kick from the action a.weight Re x^dagger gamma_5 (H / kappa) y at fixed x and y, to the links that start
// on the sites of one parity. The packed fields x and y are a.here on that parity, and a.there on the other.
#include "geometry.h"
#include "spinor_entries.h"
#include "su3.h"

// Row `spin` of u - e d for a spinor (u, lower d), with the e of projection.h: 1 - gamma_mu is this, squared.
LQCD_FN Complex projected(const Spinor<double>& s, double lower, int mu, int spin, int colour) {
  const double sign = 1 - 2 * spin;
  const Complex e = mu == 0   ? Complex{0, -1}
                    : mu == 1 ? Complex{-sign, 0}
                    : mu == 2 ? Complex{0, -sign}
                              : Complex{-1, 0};
  const Complex d = mu < 2 ? entry_of(s, 3 - spin, colour) : entry_of(s, 2 + spin, colour);
  return entry_of(s, spin, colour) - (lower * e) * d;
}

LQCD_FN void work(const Args& a, int item, int mu, double*) {
  const Site site(a, item);
  Complex phase = {1, 0};
  char *x_there = a.there[0], *y_there = a.there[1];
  int next = 0, column_sites = a.padded;
  UNROLL for (int nu = 0; nu < 4; nu++) {  // an index that is not a constant would copy the arguments
    if (nu != mu) continue;
    phase = {a.phase_re[nu], a.phase_im[nu]}, next = site.neighbour(nu, 1);
    if (a.face_sites[nu] && site.on_face(nu, 1)) {
      next = site.in_face(nu), column_sites = a.face_sites[nu];
      x_there = a.halos[nu], y_there = column_of<double>(x_there, a.flavours, column_sites);
    }
  }
  Colour outer = diagonal<3>({0, 0});
  ROLLED for (int term = 0; term < 2 * a.flavours; term++) {
    const bool backward = term % 2;  // that hop is the forward one with x and y exchanged
    const Spinor<double> left =
        load_spinor<double>(column_of<double>(backward ? a.here[1] : a.here[0], term / 2, a.padded), item);
    const Spinor<double> right =
        load_spinor<double>(column_of<double>(backward ? x_there : y_there, term / 2, column_sites), next);
    UNROLL for (int spin = 0; spin < 2; spin++) {
      Complex row[3], column[3];
      UNROLL for (int c = 0; c < 3; c++)
        row[c] = conj(projected(left, -1, mu, spin, c)), column[c] = projected(right, 1, mu, spin, c);
      outer = outer + tabulate<3>([&](int r, int c) { return column[r] * row[c]; });
    }
  }
  const int start = 2 * item + site.at[0] % 2;
  kick(a.momenta, start, mu, (a.weight * phase) * (((const Colour*)a.links)[4ll * start + mu] * outer));
}
