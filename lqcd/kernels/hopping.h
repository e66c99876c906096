// The one stencil: the hopping term H.
//
// A thread takes one site of COLUMNS vectors, and loads each link once for all of them. Store is the storage
// type, LINK_REALS the link format, and ON_BOUNDARY says that neighbours may lie on other ranks. STREAM_LINKS
// keeps links that are too large for the cache from displacing what is not.
#include "geometry.h"
#include "matrices.h"
#include "projection.h"

using Work = Real<Store>;

template <int Mu, int Step>
LQCD_FN void add_hop(const Args& a, const Site& site, int group, Spinor<Work> (&sum)[COLUMNS]) {
  Index neighbour = site.neighbour(Mu, Step), link_index = Step > 0 ? site.index : neighbour;
  bool remote = false;
#if ON_BOUNDARY
  remote = a.face_sites[Mu] > 0 && site.on_face(Mu, Step);
  if (remote) neighbour = site.in_face(Mu);
  if (remote && Step < 0) link_index = a.first_remote_link + neighbour;
#endif
  const char* links =
      (Step > 0 ? a.links_here : a.links_there) + 4ll * LINK_WORDS<Store, LINK_REALS> * a.link_count * Mu;
  const Numbers<Work, 18> link = load_link<Store, LINK_REALS, STREAM_LINKS>(links, link_index);

  UNROLL for (int c = 0; c < COLUMNS; c++) {
    const int column = group * COLUMNS + c;
    PerSite<Work> unit;
    HalfSpinor<Work> h;
    if (!remote) {
      const char* field = column_of<Store>(a.neighbours, column, a.padded);
      h = project<Mu, Step>(load_unscaled<Store, 6>(field, neighbour, unit));
    } else {
#if ON_BOUNDARY
      const char* halo = column_of<Store, 12>(a.halos[2 * Mu + (Step < 0)], column, a.face_sites[Mu]);
      h = load_unscaled<Store, 3>(halo, neighbour, unit);
#endif
    }
    if constexpr (Mu == 3) {  // the boundary phase stays out of the links, so that they can be compressed
      UNROLL for (int k = 0; k < 3; k++)
        h.q[k] = Work(a.phase_re) * h.q[k] + (Step * Work(a.phase_im)) * times_i(h.q[k]);
    }
    add_expanded<Mu, Step>(sum[c], unit * link.unit, times_link<(Step < 0)>(link.v, h));
  }
}

// H / kappa on the vector `a.neighbours`.
LQCD_FN void hop(const Args& a, Index index, int group, Spinor<Work> (&sum)[COLUMNS]) {
  const Site site(a, index);
  UNROLL for (int c = 0; c < COLUMNS; c++)
    sum[c] = {};
  add_hop<0, +1>(a, site, group, sum), add_hop<0, -1>(a, site, group, sum);
  add_hop<1, +1>(a, site, group, sum), add_hop<1, -1>(a, site, group, sum);
  add_hop<2, +1>(a, site, group, sum), add_hop<2, -1>(a, site, group, sum);
  add_hop<3, +1>(a, site, group, sum), add_hop<3, -1>(a, site, group, sum);
}
