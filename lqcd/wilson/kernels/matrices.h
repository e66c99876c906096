// Links and site matrices as the stencil stores and applies them.
#include "spinor.h"

// N reals that are `unit` times as large as `v` says.
template <class R, int N> struct Numbers {
  PerSite<R> v[N];
  PerSite<R> unit;
};

template <class T, int N, int W>
LQCD_FN void decode(const Record<W>& record, int first, PerSite<Real<T>>* into) {
  constexpr int in_quads = is_half<T> ? N / 4 * 4 : 0;  // only a conversion gains from going four at a time
  UNROLL for (int i = 0; i < in_quads; i += 4) {
    const Quad<Real<T>> q = widen<T, Real<T>>(record, first + i);
    spill(into + i, q);
  }
  UNROLL for (int i = in_quads; i < N; i++)
    into[i] = number<T>(record, first + i);
}

template <class T, int N> LQCD_FN void store_numbers(char* field, int site, const double (&v)[N]) {
  Draft<WORDS<T, N>> draft;
  double scale = 1;
  if constexpr (is_half<T>) {
    double largest = 1e-30;
    for (int i = 0; i < N; i++) largest = fabs(v[i]) > largest ? fabs(v[i]) : largest;
    const float unit = largest / FULL_SCALE;
    set_last_word(draft, unit);
    scale = 1 / double(unit);
  }
  UNROLL for (int i = 0; i < N; i += 2)
    set_pair<T>(draft, i, scale * v[i], scale * v[i + 1]);
  draft.commit(field, site);
}

// ---- Links: 18 reals by rows, or 12 where the third row is the conjugate cross product of the others.

template <class R> LQCD_FN void complete_third_row(R* u, R unit) {
  UNROLL for (int c = 0; c < 3; c++) {
    const int j = 2 * ((c + 1) % 3), k = 2 * ((c + 2) % 3);
    u[12 + 2 * c] = unit * (u[j] * u[6 + k] - u[j + 1] * u[7 + k] - u[k] * u[6 + j] + u[k + 1] * u[7 + j]);
    u[13 + 2 * c] = unit * (u[k] * u[7 + j] + u[k + 1] * u[6 + j] - u[j] * u[7 + k] - u[j + 1] * u[6 + k]);
  }
}

// Two rows of a unitary matrix lie within [-1, 1], so they need no unit of their own.
template <class T, int Reals> constexpr int LINK_WORDS = Reals == 12 ? 3 * int(sizeof(T)) : WORDS<T, 18>;

template <class T, int Reals, bool Streaming>
LQCD_FN Numbers<Real<T>, 18> load_link(const char* field, Index index) {
  Record<LINK_WORDS<T, Reals>> record;
  record.template fetch<Streaming>(field, index);
  Numbers<Real<T>, 18> link;
  decode<T, Reals>(record, 0, link.v);
  if constexpr (Reals == 18) {
    link.unit = unit_of<T>(record);
  } else {
    link.unit = Real<T>(is_half<T> ? 1 / FULL_SCALE : 1);
    complete_third_row(link.v, link.unit);
  }
  return link;
}

template <class T, int Reals> LQCD_FN void store_link(char* field, int index, const double (&u)[18]) {
  if constexpr (Reals == 18) {
    store_numbers<T>(field, index, u);
  } else {
    constexpr double scale = is_half<T> ? FULL_SCALE : 1;
    Draft<LINK_WORDS<T, 12>> draft;
    UNROLL for (int i = 0; i < 12; i += 2)
      set_pair<T>(draft, i, scale * u[i], scale * u[i + 1]);
    draft.commit(field, index);
  }
}

template <bool Adjoint, class R>
LQCD_FN HalfSpinor<R> times_link(const PerSite<R> (&u)[18], const HalfSpinor<R>& h) {
  HalfSpinor<R> result;
  UNROLL for (int column = 0; column < 3; column++) {
    const Quad<R> turned = R(Adjoint ? -1 : 1) * times_i(h.q[column]);
    UNROLL for (int row = 0; row < 3; row++) {
      const PerSite<R>* entry = u + 2 * (Adjoint ? 3 * column + row : 3 * row + column);
      const Quad<R> real_part = entry[0] * h.q[column];
      result.q[row] = (column ? result.q[row] + real_part : real_part) + entry[1] * turned;
    }
  }
  return result;
}

// ---- Site matrices: 1 + a Hermitian 6x6 block for each chirality. Leaving the 1 out gains two bits in half.
//
// In spin a block is [[D0, Y], [Y^dagger, D1]], stored as D0, Y, D1. A Hermitian D is its diagonal and then
// its entries 01, 02, 12. The clover term has D1 = -D0, so it takes 27 reals a block where others take 36.
// A whole block need not be Hermitian, and is stored by colours and then by spins.

constexpr int CLOVER_BLOCK = 27, GENERAL_BLOCK = 36, WHOLE_BLOCK = 72;

// Of entry (i, j), where an index is 3 spin + colour.
LQCD_FN constexpr int whole_place(int i, int j) {
  return 8 * (3 * (i % 3) + j % 3) + 4 * (i / 3) + 2 * (j / 3);
}

template <class R> LQCD_FN R hermitian_real(const R* d, int row, int column) {
  return row == column ? d[row] : d[1 + 2 * (row + column)];
}
template <class R> LQCD_FN R hermitian_imaginary(const R* d, int row, int column) {
  return row == column ? R{} : row < column ? d[2 + 2 * (row + column)] : -d[2 + 2 * (row + column)];
}

template <class T, int Block, bool Streaming> struct SiteMatrix {
  Record<WORDS<T, 2 * Block>> record;

  LQCD_FN void fetch(const char* field, Index site) { record.template fetch<Streaming>(field, site); }

  LQCD_FN Numbers<Real<T>, Block> block(int chirality) const {
    Numbers<Real<T>, Block> result;
    decode<T, Block>(record, Block * chirality, result.v);
    result.unit = unit_of<T>(record);
    return result;
  }
};

// The stored numbers times h, and with `PlusOne` h too.
template <bool PlusOne, class R, int Block>
LQCD_FN HalfSpinor<R> block_product(const Numbers<R, Block>& m, const HalfSpinor<R>& h) {
  constexpr bool traceless = Block == CLOVER_BLOCK;
  const PerSite<R> *d0 = m.v, *y = m.v + 9, *d1 = traceless ? m.v : m.v + 27;
  HalfSpinor<R> sum = h;
  UNROLL for (int c = 0; c < 3; c++) {
    const Quad<R> same = traceless ? shuffle<1, 2, -3, -4>(h.q[c]) : h.q[c], same_turned = times_i(same);
    const Quad<R> other = swap_spins(h.q[c]), other_turned = shuffle<-4, 3, 2, -1>(h.q[c]);
    UNROLL for (int r = 0; r < 3; r++) {
      const PerSite<R> *above = y + 2 * (3 * r + c), *below = y + 2 * (3 * c + r);
      const Quad<R> term = per_spin(hermitian_real(d0, r, c), hermitian_real(d1, r, c)) * same;
      sum.q[r] = (c || PlusOne ? sum.q[r] + term : term) + per_spin(above[0], below[0]) * other +
                 per_spin(above[1], below[1]) * other_turned;
      if (r != c)
        sum.q[r] =
            sum.q[r] + per_spin(hermitian_imaginary(d0, r, c), hermitian_imaginary(d1, r, c)) * same_turned;
    }
  }
  return sum;
}

template <class R, int Block>
LQCD_FN HalfSpinor<R> times_block(const Numbers<R, Block>& m, const HalfSpinor<R>& h) {
  return h + m.unit * block_product<false>(m, h);
}

template <class Block, class R, int N> LQCD_FN void times_blocks(const Block& m, HalfSpinor<R> (&h)[N]) {
  UNROLL for (int c = 0; c < N; c++)
    h[c] = times_block(m, h[c]);
}
