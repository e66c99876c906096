// The kick from the action a.weight Re x^dagger gamma_5 (H / kappa) y at fixed x and y, which have margins.
#include "su3.h"

// Row `spin` of u - e d for a spinor (u, lower d), with the e of projection.h: 1 - gamma_mu is this, squared.
LQCD_FN Complex projected(const Complex* spinor, double lower, int mu, int spin, int colour) {
  const double sign = 1 - 2 * spin;
  const Complex e = mu == 0   ? Complex{0, -1}
                    : mu == 1 ? Complex{-sign, 0}
                    : mu == 2 ? Complex{0, -sign}
                              : Complex{-1, 0};
  return spinor[3 * spin + colour] - (lower * e) * spinor[6 + 3 * (mu < 2 ? 1 - spin : spin) + colour];
}

LQCD_FN void work(const Args& a, int item, int mu, double*) {
  const Place place = place_of(a, item, a.margins);
  const long long here = 12 * place.index(), there = 12 * place.moved(mu, 1).index();
  Colour outer = diagonal<3>({0, 0});
  UNROLL for (int term = 0; term < 4; term++) {
    // The backward hop is the forward one with x and y exchanged.
    const Complex* left = (const Complex*)(term / 2 ? a.y : a.x) + here;
    const Complex* right = (const Complex*)(term / 2 ? a.x : a.y) + there;
    Complex row[3], column[3];
    UNROLL for (int c = 0; c < 3; c++)
      row[c] = conj(projected(left, -1, mu, term % 2, c)), column[c] = projected(right, 1, mu, term % 2, c);
    outer = outer + tabulate<3>([&](int r, int c) { return column[r] * row[c]; });
  }
  Complex phase = {1, 0};
  UNROLL for (int nu = 0; nu < 4; nu++)  // an index that is not a constant would copy the arguments
    if (nu == mu) phase = {a.phase_re[nu], a.phase_im[nu]};
  kick(a.momenta, item, mu, (a.weight * phase) * (((const Colour*)a.links)[4ll * item + mu] * outer));
}
