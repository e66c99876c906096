// Copy the links of one parity's sites from a gauge field into the stencil's layout, in double.
// Counts the links whose third row cannot be rebuilt exactly in double, single and half precision.
#include "colour.h"
#include "geometry.h"
#include "matrices.h"

LQCD_FN void put(const Args& a, char* links, int mu, int index, const Colour& link, double* sums) {
  double u[18], rebuilt[18], defect = 0;
  UNROLL for (int i = 0; i < 9; i++)
    u[2 * i] = link.e[i / 3][i % 3].re, u[2 * i + 1] = link.e[i / 3][i % 3].im;
  UNROLL for (int i = 0; i < 12; i++)
    rebuilt[i] = u[i];
  complete_third_row(rebuilt, 1.0);
  UNROLL for (int i = 0; i < 18; i++) {
    const double error = i < 12 ? fabs(u[i]) - 1 : fabs(rebuilt[i] - u[i]);
    defect = error > defect ? error : defect;
  }
  for (int k = 0; k < SUMS; k++) sums[k] += defect > a.tolerances[k];
  if constexpr (LINK_REALS)
    store_link<double, LINK_REALS>(links + 8ll * LINK_REALS * a.link_count * mu, index, u);
}

LQCD_FN void work(const Args& a, int item, int, double* sums) {
  const Site site(a, item);
  const Place place(site.at, site.extent, a.margins);
  ROLLED for (int mu = 0; mu < 4; mu++)
    put(a, a.links_here, mu, item, link_at(a.gauge, place, mu), sums);
  UNROLL for (int mu = 0; mu < 4; mu++)
    if (a.margins[mu] && site.on_face(mu, -1))
      put(a, a.links_there, mu, a.first_remote_link + site.in_face(mu),
          link_at(a.gauge, place.moved(mu, -1), mu), sums);
}
