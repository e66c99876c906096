// The kick from the sum of tr (Z F): every plaquette of a link, with Z at each of its corners in turn.
#include "insertion.h"
#include "su3.h"

LQCD_FN void work(const Args& a, int item, int mu, double*) {
  const Place start = place_of(a, item, a.margins), end = start.moved(mu, 1);
  Colour staples = diagonal<3>({0, 0});
  ROLLED for (int side = 0; side < 6; side++) {
    const int nu = (mu + 1 + side / 2) % 4, s = side % 2 ? -1 : 1;
    const auto z = [&](const Place& corner) { return insertion_at(a.insertions, corner, mu, nu); };
    Place place = end;
    const Colour out = cross(a.gauge, place, nu, s);
    const Colour marked_out = z(end) * out + out * z(place);
    const Colour back = cross(a.gauge, place, mu, -1);
    const Colour third_corner = z(place);
    const Colour home = cross(a.gauge, place, nu, -s);
    staples = staples + (0.25 * s) * (marked_out * (back * home) +
                                      (out * back) * (third_corner * home + home * z(start)));
  }
  kick(a.momenta, item, mu, link_at(a.gauge, start, mu) * staples);
}
