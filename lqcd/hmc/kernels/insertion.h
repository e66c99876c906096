// An action that depends on the clover term changes by tr (Z dF) in each plane at each site.
// The insertion Z is anti-Hermitian, and is stored as the nine reals Im Z - Re Z: [site, plane, 3, 3].
// Planes 0 to 2 are F_jk, with j, k, l cyclic for l = 0 to 2, and planes 3 to 5 are F_tl, as in clover.h.
#include "colour.h"

// For the change weight Re tr (dA w) / (kappa csw), where w(chirality, row, column) has two 6x6 blocks.
template <class Entry> LQCD_FN void add_insertions(char* insertions, long long site, double weight, Entry w) {
  double* planes = (double*)insertions + 54 * site;
  UNROLL for (int l = 0; l < 3; l++) {
    Colour traced[2];  // over spin, with the Pauli matrix l
    UNROLL for (int block = 0; block < 2; block++)
      traced[block] = tabulate<3>([&](int r, int c) {
        if (l == 0) return w(block, 3 + r, c) + w(block, r, 3 + c);
        if (l == 1) return Complex{0, 1} * (w(block, r, 3 + c) - w(block, 3 + r, c));
        return w(block, r, c) - w(block, 3 + r, 3 + c);
      });
    UNROLL for (int electric = 0; electric < 2; electric++) {
      const Colour m = (electric ? 1.0 : -1.0) * traced[0] - traced[1], hermitian = m + adjoint(m);
      UNROLL for (int k = 0; k < 9; k++) {
        const Complex h = hermitian.e[k / 3][k % 3];
        planes[9 * (3 * electric + l) + k] += 0.5 * weight * (h.re + h.im);
      }
    }
  }
}

// Z of the plane from mu to nu.
LQCD_FN Colour insertion_at(const char* insertions, const Place& place, int mu, int nu) {
  const bool electric = mu == 3 || nu == 3;
  const double half = (electric ? mu == 3 : nu == (mu + 1) % 3) ? 0.5 : -0.5;
  const double* m = (const double*)insertions + 54 * place.index() + 9 * (electric ? mu + nu : 3 - mu - nu);
  return tabulate<3>(
      [&](int r, int c) { return half * Complex{m[3 * c + r] - m[3 * r + c], m[3 * r + c] + m[3 * c + r]}; });
}
