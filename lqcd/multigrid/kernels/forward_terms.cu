// The forward half of M on pieces of vectors: half the site term, less the hops from the next sites.
//
// An item is one of a.places sites of an aggregate, and a group one vector. a.sources[place] says where in a.from
// its four neighbours and the site itself are, or -1 to leave that term out. Each chirality of the vector gives
// a vector of the result, which so has twice as many.
#include "blocked.h"
#include "matrices.h"
#include "projection.h"

LQCD_FN Spinor<float> piece_alone(const Args& a, int item, int vector, int chirality, int source) {
  const HalfSpinor<float> h = Piece(a.from, item / a.places, chirality, a.groups, vector, a.from_places, source).load();
  Spinor<float> s = {};
  UNROLL for (int k = 0; k < 3; k++)
    s.q[3 * chirality + k] = h.q[k];
  return s;
}

template <int Mu> LQCD_FN void add_hop(const Args& a, int item, int vector, int site, Spinor<float> (&sums)[2]) {
  const int source = ((const int*)a.sources)[item % a.places * 5 + Mu];
  if (source < 0) return;
  const char* links = (site % 2 ? a.odd_links : a.even_links) + 4ll * LINK_WORDS<float, LINK_REALS> * a.link_count * Mu;
  const Numbers<float, 18> link = load_link<float, LINK_REALS, false>(links, site / 2);
  UNROLL for (int chirality = 0; chirality < 2; chirality++) {
    const HalfSpinor<float> h = project<Mu, +1>(piece_alone(a, item, vector, chirality, source));
    const HalfSpinor<float> turned = float(a.phase_re[Mu]) * h + float(a.phase_im[Mu]) * times_i(h);
    add_expanded<Mu, +1>(sums[chirality], -float(a.kappa), times_link<false>(link.v, turned));
  }
}

LQCD_FN void work(const Args& a, int item, int vector, double*) {
  const int site = ((const int*)a.sites)[item], own = ((const int*)a.sources)[item % a.places * 5 + 4];
  Spinor<float> sums[2] = {};
  if (own >= 0) {
    SiteMatrix<float, CLOVER_BLOCK, false> clover;
    if (a.odd_clover) clover.fetch(site % 2 ? a.odd_clover : a.even_clover, site / 2);
    UNROLL for (int chirality = 0; chirality < 2; chirality++) {
      HalfSpinor<float> h = Piece(a.from, item / a.places, chirality, a.groups, vector, a.from_places, own).load();
      if (a.odd_clover) h = times_block(clover.block(chirality), h);
      UNROLL for (int k = 0; k < 3; k++)
        sums[chirality].q[3 * chirality + k] = 0.5f * h.q[k];
    }
  }
  add_hop<0>(a, item, vector, site, sums), add_hop<1>(a, item, vector, site, sums);
  add_hop<2>(a, item, vector, site, sums), add_hop<3>(a, item, vector, site, sums);
  UNROLL for (int n = 0; n < 4; n++) {
    const Piece to(a.to, item / a.places, n / 2, 2 * a.groups, n % 2 * a.groups + vector, a.places, item % a.places);
    to.store(sums[n % 2], n / 2);
  }
}
