// Paths of links on a rank's block, with all its sites in the order [t, z, y, x].
#include "colour.h"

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
