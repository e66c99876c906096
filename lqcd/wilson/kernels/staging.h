// For a batch in half precision on a GPU, which arithmetic limits: the STAGING_WARPS of a block decode the
// links and the site matrix of one tile into shared memory, once for all the right-hand sides.
#include "neighbours.h"

constexpr int MATRIX_PLANES = (MATRIX_NUMBERS + 7) / 8;

// Numbers whose unit is 1.
template <int N> struct Scaled : Numbers<float, N> {};

// Starting from h saves an addition. It rounds more, but not so that half precision could tell.
template <int Block>
LQCD_FN HalfSpinor<float> times_block(const Scaled<Block>& m, const HalfSpinor<float>& h) {
  return block_product<true>(m, h);
}

LQCD_FN HalfSpinor<float> times_block(const Scaled<WHOLE_BLOCK>& m, const HalfSpinor<float>& h) {
  HalfSpinor<float> sum = h;
  UNROLL for (int c = 0; c < 3; c++) {
    const Quad<float> same = h.q[c], other = swap_spins(same);
    UNROLL for (int r = 0; r < 3; r++) {
      const PerSite<float>* e = m.v + whole_place(r, c);
      sum.q[r] = sum.q[r] + per_spin(e[0], e[6]) * same + per_spin(e[1], e[7]) * times_i(same) +
                 per_spin(e[2], e[4]) * other + per_spin(e[3], e[5]) * times_i(other);
    }
  }
  return sum;
}

// Four reals of each site lie together, so a warp reads them in one access with no bank conflict.
template <int Reals> struct Staged {
  struct alignas(16) {
    Quad<float> quad;
  } at[Reals ? Reals / 4 : 1][TILE];

  LQCD_FN Quad<float>& quad(int k) { return at[k][lane_in_tile()].quad; }
  template <int N> LQCD_FN Scaled<N> numbers(int first) {
    Scaled<N> result;
    UNROLL for (int i = 0; i < N; i++)
      result.v[i] = component(quad((first + i) / 4), (first + i) % 4);
    result.unit = 1;
    return result;
  }
};
__shared__ Staged<8 * 18> staged_links;  // forward and backward along x, then y, z and t
__shared__ Staged<8 * MATRIX_PLANES> staged_matrix;
__shared__ int2 staged_neighbours[4][TILE];  // with the bits inverted if they are remote

template <int Mu, int Step> LQCD_FN Numbers<float, 18> staged_link() {
  return staged_links.numbers<18>(18 * (2 * Mu + (Step < 0)));
}

template <int Mu, int Step> LQCD_FN Neighbour staged_neighbour() {
  const int2 both = staged_neighbours[Mu][lane_in_tile()];
  const int index = Step > 0 ? both.x : both.y;
  const bool remote = ON_BOUNDARY && index < 0;
  return {remote ? ~index : index, 0, remote};
}

// As `SiteMatrix`.
template <int Block> struct StagedMatrix {
  LQCD_FN void fetch(const char*, Index) {}
  LQCD_FN Scaled<Block> block(int chirality) const {
    return staged_matrix.numbers<Block>(Block * chirality);
  }
};

// The two links along mu, with kappa, their units and the boundary phase multiplied in.
LQCD_FN void stage_links(const Args& a, int mu, const Numbers<float, 18> (&links)[2]) {
  float u[36];
  UNROLL for (int i = 0; i < 36; i++)
    u[i] = float(a.kappa) * links[i / 18].unit * links[i / 18].v[i % 18];
  if (mu == 3 || SPATIAL_PHASES) {
    float phase_re = a.phase_re[3], phase_im = a.phase_im[3];
    UNROLL for (int nu = 0; nu < 3; nu++)
      if (SPATIAL_PHASES && nu == mu) phase_re = a.phase_re[nu], phase_im = a.phase_im[nu];
    UNROLL for (int i = 0; i < 36; i += 2) {
      const float re = u[i], im = u[i + 1];
      u[i] = phase_re * re - phase_im * im;
      u[i + 1] = phase_re * im + phase_im * re;
    }
  }
  UNROLL for (int k = 0; k < 9; k++)
    staged_links.quad(9 * mu + k) = quad_of(u[4 * k], u[4 * k + 1], u[4 * k + 2], u[4 * k + 3]);
}

template <int Step> LQCD_FN Neighbour neighbour_along(const Args& a, const Site& site, int mu) {
  return mu == 0   ? neighbour_of<0, Step>(a, site)
         : mu == 1 ? neighbour_of<1, Step>(a, site)
         : mu == 2 ? neighbour_of<2, Step>(a, site)
                   : neighbour_of<3, Step>(a, site);
}

// A warp's share. Its direction and planes are variables, since the instruction cache has no room for four.
LQCD_FN void stage(const Args& a, Index index, int warp) {
  using Stored = Record<WORDS<short, MATRIX_NUMBERS>>;
  constexpr int turns = (MATRIX_PLANES + STAGING_WARPS - 1) / STAGING_WARPS;
  Record<4> planes[turns + 1];
  UNROLL for (int turn = 0; turn < turns; turn++) {
    const int plane = warp + STAGING_WARPS * turn;
    if (plane < MATRIX_PLANES) planes[turn] = Stored::plane<STREAM_MATRICES>(a.matrix, index, plane);
  }
  Stored matrix = {};
  if constexpr (turns > 0) matrix.fetch(a.matrix, index);  // the compiler keeps only the load of its unit
  const float unit = unit_of<short>(matrix);

  const Site site(a, index);
  ROLLED for (int mu = warp; mu < 4; mu += STAGING_WARPS) {
    const Neighbour ahead = neighbour_along<+1>(a, site, mu), behind = neighbour_along<-1>(a, site, mu);
    staged_neighbours[mu][lane_in_tile()] =
        make_int2(ahead.remote ? ~ahead.index : ahead.index, behind.remote ? ~behind.index : behind.index);
    stage_links(a, mu, {link_of(a, mu, +1, ahead.link_index), link_of(a, mu, -1, behind.link_index)});
  }

  UNROLL for (int turn = 0; turn < turns; turn++) {
    const int plane = warp + STAGING_WARPS * turn;
    UNROLL for (int k = 0; k < 2; k++)
      if (plane < MATRIX_PLANES)
        staged_matrix.quad(2 * plane + k) = unit * widen<short, float>(planes[turn], 4 * k);
  }
}
