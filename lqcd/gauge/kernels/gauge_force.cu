// The kick from the action a.plaquette_weight Re tr P + a.rectangle_weight Re tr R, summed over loops.
#include "su3.h"

LQCD_FN void work(const Args& a, int item, int mu, double*) {
  const Place start = place_of(a, item, a.margins), end = start.moved(mu, 1);
  Colour staples = diagonal<3>({0, 0});
  ROLLED for (int side = 0; side < 6; side++) {
    const int nu = (mu + 1 + side / 2) % 4, s = side % 2 ? -1 : 1;
#if RECTANGLES
    // A rectangle is the plaquette's staple with a detour in place of one of its three links.
    Place place = end;
    const Colour out = cross(a.gauge, place, nu, s);
    const Colour far_detour = three_steps(a.gauge, place, nu, s, mu, -1, nu, -s);
    const Colour back = cross(a.gauge, place, mu, -1);
    staples =
        staples + a.rectangle_weight * (out * back) * three_steps(a.gauge, place, mu, -1, nu, -s, mu, 1);
    const Colour two_sides = out * (a.plaquette_weight * back + a.rectangle_weight * far_detour) +
                             a.rectangle_weight * three_steps(a.gauge, end, mu, 1, nu, s, mu, -1) * back;
    staples = staples + two_sides * cross(a.gauge, place, nu, -s);
#else
    staples = staples + a.plaquette_weight * three_steps(a.gauge, end, nu, s, mu, -1, nu, -s);
#endif
  }
  kick(a.momenta, item, mu, link_at(a.gauge, start, mu) * staples);
}
