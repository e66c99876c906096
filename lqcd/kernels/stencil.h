// The one stencil: the hopping term H, and the site terms that are fused with it.
//
// A thread takes one site of COLUMNS vectors, which are the FLAVOURS of one or more right-hand sides, and
// loads each link and site matrix once for all of them. Store is the storage type, LINK_REALS the link
// format, and ON_BOUNDARY says that neighbours may lie on other ranks. STREAM_LINKS and STREAM_MATRICES keep
// what is too large for the cache from displacing what is not.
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

// The site term is B = A + T, with the twist T = i m gamma_5 tau_3 - eps tau_1. Adds sign T v to `sum`.
LQCD_FN void add_twist(const Args& a, int sign, int chirality, const HalfSpinor<Work> (&v)[COLUMNS],
                       HalfSpinor<Work> (&sum)[COLUMNS]) {
  UNROLL for (int c = 0; c < COLUMNS; c++) {
    const Work m = sign * (chirality ? -1 : 1) * (c % FLAVOURS ? -1 : 1) * Work(a.twist);
    UNROLL for (int k = 0; k < 3; k++) {
      sum[c].q[k] = sum[c].q[k] + m * times_i(v[c].q[k]);
      if constexpr (FLAVOURS == 2) sum[c].q[k] = sum[c].q[k] + (-sign * Work(a.epsilon)) * v[c ^ 1].q[k];
    }
  }
}

LQCD_FN HalfSpinor<Work> chiral_part(const Spinor<Work>& s, int chirality) {
  return {{s.q[3 * chirality], s.q[3 * chirality + 1], s.q[3 * chirality + 2]}};
}
LQCD_FN void set_chiral_part(Spinor<Work>& s, int chirality, const HalfSpinor<Work>& h) {
  UNROLL for (int k = 0; k < 3; k++)
    s.q[3 * chirality + k] = h.q[k];
}

// hopped <- scale (B own - kappa hopped), with one scale for each chirality, which gives gamma_5 for free.
template <bool Clover>
LQCD_FN void subtract_from_site_term(const Args& a, Index site, const Spinor<Work> (&own)[COLUMNS],
                                     Spinor<Work> (&hopped)[COLUMNS]) {
  SiteMatrix<Store, CLOVER_BLOCK, STREAM_MATRICES> clover;
  if constexpr (Clover) clover.fetch(a.matrix, site);
  UNROLL for (int chirality = 0; chirality < 2; chirality++) {
    HalfSpinor<Work> v[COLUMNS], sum[COLUMNS];
    UNROLL for (int c = 0; c < COLUMNS; c++)
      sum[c] = v[c] = chiral_part(own[c], chirality);
    if constexpr (Clover) times_blocks(clover.block(chirality), sum);
    add_twist(a, +1, chirality, v, sum);
    const Work scale = chirality ? a.lower_scale : a.upper_scale;
    UNROLL for (int c = 0; c < COLUMNS; c++)
      set_chiral_part(hopped[c], chirality,
                      scale * (sum[c] + Work(-a.kappa) * chiral_part(hopped[c], chirality)));
  }
}

// B^-1 = G1 - T G2, where G2 = 1 / (A^2 - T^2) and G1 = A G2 are Hermitian. How much of that is stored:
enum Inverse {
  SCALAR,     // no clover term: G1 = G2 is a number, a.upper_scale
  UNTWISTED,  // T = 0
  SQUARED,    // G2 = G1^2 to the precision in use, as for light quarks in half precision
  BOTH
};

// v <- factor B^-1 v
template <Inverse Form>
LQCD_FN void invert_site_term(const Args& a, Index site, Work factor, Spinor<Work> (&v)[COLUMNS]) {
  SiteMatrix<Store, GENERAL_BLOCK, STREAM_MATRICES> g1, g2;
  if constexpr (Form != SCALAR) g1.fetch(a.matrix, site);
  if constexpr (Form == BOTH) g2.fetch(a.second_matrix, site);
  UNROLL for (int chirality = 0; chirality < 2; chirality++) {
    HalfSpinor<Work> first[COLUMNS], second[COLUMNS];
    UNROLL for (int c = 0; c < COLUMNS; c++)
      first[c] = second[c] = factor * Work(a.upper_scale) * chiral_part(v[c], chirality);
    if constexpr (Form != SCALAR) {
      const Numbers<Work, GENERAL_BLOCK> block = g1.block(chirality);
      times_blocks(block, first);
      if constexpr (Form == SQUARED) {
        UNROLL for (int c = 0; c < COLUMNS; c++)
          second[c] = times_block(block, first[c]);
      }
    }
    if constexpr (Form == BOTH) times_blocks(g2.block(chirality), second);
    if constexpr (Form != UNTWISTED) add_twist(a, -1, chirality, second, first);
    UNROLL for (int c = 0; c < COLUMNS; c++)
      set_chiral_part(v[c], chirality, first[c]);
  }
}
