// The site terms that are fused with the hopping term.
//
// The COLUMNS vectors are the FLAVOURS of one or more right-hand sides, which share each load of a site
// matrix. STREAM_MATRICES keeps matrices that are too large for the cache from displacing what is not.
#include "matrices.h"

using Work = Real<Store>;

#if STAGING_WARPS
template <int Block> using Matrix = StagedMatrix<Block>;
LQCD_FN Work kappa(const Args&) { return 1; }  // staged links carry it
#else
template <int Block> using Matrix = SiteMatrix<Store, Block, STREAM_MATRICES>;
LQCD_FN Work kappa(const Args& a) { return a.kappa; }
#endif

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

// hopped <- B own - kappa hopped. With `AsQ` it gains gamma_5, and for two flavours the scale.
template <bool Clover, bool AsQ>
LQCD_FN void subtract_from_site_term(const Args& a, Index site, const Spinor<Work> (&own)[COLUMNS],
                                     Spinor<Work> (&hopped)[COLUMNS]) {
  Matrix<CLOVER_BLOCK> clover;
  if constexpr (Clover) clover.fetch(a.matrix, site);
  UNROLL for (int chirality = 0; chirality < 2; chirality++) {
    HalfSpinor<Work> v[COLUMNS], sum[COLUMNS];
    UNROLL for (int c = 0; c < COLUMNS; c++)
      sum[c] = v[c] = chiral_part(own[c], chirality);
    if constexpr (Clover) times_blocks(clover.block(chirality), sum);
    add_twist(a, +1, chirality, v, sum);
#ifdef HAS_FLAVOUR_RHO  // the term i flavour_rho gamma_5 tau_1
    UNROLL for (int c = 0; c < COLUMNS; c++)
      sum[c] = sum[c] + Work(chirality ? -a.flavour_rho : a.flavour_rho) * times_i(v[c ^ 1]);
#endif
    const Work scale = AsQ ? (chirality ? -1 : 1) * Work(FLAVOURS == 2 ? a.scale : 1) : 1;
    UNROLL for (int c = 0; c < COLUMNS; c++)
      set_chiral_part(hopped[c], chirality,
                      scale * (sum[c] + -kappa(a) * chiral_part(hopped[c], chirality)));
  }
}

// B^-1 = G1 - T G2, where G2 = 1 / (A^2 - T^2) and G1 = A G2 are Hermitian. How much of that is stored:
enum Inverse {
  SCALAR,     // no clover term: G1 = G2 is a number, a.scale
  UNTWISTED,  // T = 0
  SQUARED,    // G2 = G1^2 to the precision in use, as for light quarks in half precision
  BOTH,
  SERIES,  // G2 = G1^2 - T^2 G1^4 to the precision in use
  WHOLE    // B^-1 itself, for one flavour: twice the bytes of G1, but one product
};

// v <- factor B^-1 v
template <Inverse Form>
LQCD_FN void invert_site_term(const Args& a, Index site, Work factor, Spinor<Work> (&v)[COLUMNS]) {
  Matrix<Form == WHOLE ? WHOLE_BLOCK : GENERAL_BLOCK> g1, g2;
  if constexpr (Form != SCALAR) g1.fetch(a.matrix, site);
  if constexpr (Form == BOTH) g2.fetch(a.second_matrix, site);
  UNROLL for (int chirality = 0; chirality < 2; chirality++) {
    HalfSpinor<Work> first[COLUMNS], second[COLUMNS];
    UNROLL for (int c = 0; c < COLUMNS; c++)
      first[c] = second[c] = factor * Work(Form == SCALAR ? a.scale : 1) * chiral_part(v[c], chirality);
    if constexpr (Form != SCALAR) {
      const auto block = g1.block(chirality);
      times_blocks(block, first);
      UNROLL for (int c = 0; c < COLUMNS; c++) {
        if constexpr (Form == SQUARED || Form == SERIES) second[c] = times_block(block, first[c]);
        if constexpr (Form == SERIES)
          second[c] = second[c] + Work(a.twist * a.twist - a.epsilon * a.epsilon) *
                                      times_block(block, times_block(block, second[c]));
      }
    }
    if constexpr (Form == BOTH) times_blocks(g2.block(chirality), second);
    if constexpr (Form != UNTWISTED && Form != WHOLE) add_twist(a, -1, chirality, second, first);
    UNROLL for (int c = 0; c < COLUMNS; c++)
      set_chiral_part(v[c], chirality, first[c]);
  }
}
