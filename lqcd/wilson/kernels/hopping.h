// The one stencil: the hopping term H.
//
// A thread takes one site of COLUMNS vectors, and loads each link once for all of them. Store is the storage
// type.
#include "neighbours.h"
#include "projection.h"

using Work = Real<Store>;

template <int Mu, int Step>
LQCD_FN void add_hop(const Args& a, const Site& site, int group, Spinor<Work> (&sum)[COLUMNS]) {
#if STAGING_WARPS
  const Neighbour neighbour = staged_neighbour<Mu, Step>();
  const Numbers<Work, 18> link = staged_link<Mu, Step>();
#else
  const Neighbour neighbour = neighbour_of<Mu, Step>(a, site);
  const Numbers<Work, 18> link = link_of(a, Mu, Step, neighbour.link_index);
#endif

  UNROLL for (int c = 0; c < COLUMNS; c++) {
    const int column = group * COLUMNS + c;
    PerSite<Work> unit;
    const char* field = column_of<Store>(a.neighbours, column, a.padded);
#if ON_BOUNDARY
    const char* halo = column_of<Store, 12>(a.halos[2 * Mu + (Step < 0)], column, a.face_sites[Mu]);
    auto h = load_projected<Store, Mu, Step>(field, halo, neighbour.remote, neighbour.index, unit);
#else
    auto h = load_projected<Store, Mu, Step>(field, neighbour.index, unit);
#endif
#if !STAGING_WARPS
    if constexpr (Mu == 3 || SPATIAL_PHASES) {  // phases stay out of the links, so that those can be compressed
      UNROLL for (int k = 0; k < 3; k++)
        h.q[k] = Work(a.phase_re[Mu]) * h.q[k] + (Step * Work(a.phase_im[Mu])) * times_i(h.q[k]);
    }
#endif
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
