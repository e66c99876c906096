// Sites of one parity on this rank, numbered with x / 2 fastest. Extents are arguments, so one compilation
// serves every lattice. Needs a.half_x, a.extent_y, _z, _t, a.parity, and a divider for the first three.
#include "platform.h"

// n / d for n < 2^29, with the multiplier and shift that `lqcd.fields.domain` made from d.
LQCD_FN Index divided(Index n, int multiplier, int shift) {
  const unsigned long long wide = unsigned(multiplier);
  return each_site(n, [=](unsigned each) { return int(each * wide >> shift); });
}

struct Site {
  Index index, at[4];
  int extent[4];
  int stride[4];  // from a site to the next along y, z and t

  LQCD_FN Site(const Args& a, Index site)
      : index(site), extent{2 * a.half_x, a.extent_y, a.extent_z, a.extent_t} {
    const Index row = divided(site, a.multiplier_x, a.shift_x);
    const Index plane = divided(row, a.multiplier_y, a.shift_y);
    at[3] = divided(plane, a.multiplier_z, a.shift_z);
    at[2] = plane - at[3] * a.extent_z;
    at[1] = row - plane * a.extent_y;
    at[0] = 2 * (site - row * a.half_x) + ((a.parity + at[1] + at[2] + at[3]) & 1);
    stride[1] = a.half_x, stride[2] = stride[1] * a.extent_y, stride[3] = stride[2] * a.extent_z;
  }

  LQCD_FN auto on_face(int mu, int step) const { return at[mu] == (step > 0 ? extent[mu] - 1 : 0); }

  // The site of the other parity one step away, wrapped around this rank's block.
  LQCD_FN Index neighbour(int mu, int step) const {
    if (mu > 0) return index + step * stride[mu] * (on_face(mu, step) ? 1 - extent[mu] : 1);
    return on_face(0, step) ? index - step * (stride[1] - 1) : index + (at[0] & 1) - int(step < 0);
  }

  // The place in a face across mu. The site opposite, on the next rank, has the same.
  LQCD_FN Index in_face(int mu) const {
    Index place = {};
    UNROLL for (int nu = 3; nu >= 0; nu--)
      if (nu != mu) place = place * extent[nu] + at[nu];
    return place / 2;
  }
};
