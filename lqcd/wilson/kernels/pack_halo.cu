// Project the spinors on this rank's faces, and write them where the transport wants them.
// Halo 2 mu serves the forward hop along mu, so it is the lower face; halo 2 mu + 1 is the upper one.
#include "gate.h"
#include "projection.h"

template <int Halo> LQCD_FN void pack(const Args& a, int item, int column) {
  constexpr int mu = Halo / 2;
  if (item >= a.face_sites[mu]) {
    if constexpr (Halo < 7) pack<Halo + 1>(a, item - a.face_sites[mu], column);
    return;
  }
  const int site = ((const int*)a.face_lists[Halo])[item];
  if (site < 0) return;  // padding
  Real<Store> unit;
  const auto projected = load_projected<Store, mu, Halo % 2 ? -1 : 1>(
      column_of<Store>(a.from, column, a.padded), site, unit);
  store<Store>(column_of<Store, 12>(a.halos[Halo], column, a.face_sites[mu]), item, unit * projected);
}

LQCD_FN void work(const Args& a, int item, int column, double*) { pack<0>(a, item, column); }
