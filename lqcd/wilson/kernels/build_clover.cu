// The clover term on the sites of one parity, in double.
#include "clover.h"
#include "geometry.h"

LQCD_FN void work(const Args& a, int item, int, double*) {
  const Site site(a, item);
  double stored[2 * CLOVER_BLOCK];
  clover_term(a.gauge, Place(site.at, site.extent, a.margins), a.kappa_csw, stored);
  store_numbers<double>(a.clover, item, stored);
}
