// Spinors, and how they are stored in each precision.
//
// A Quad is the two complex spin components of one chirality and colour: re0, im0, re1, im1.
#include "platform.h"

template <class R> LQCD_FN Quad<R> splat(R a) { return quad_of(a, a, a, a); }
template <class R> LQCD_FN Quad<R> operator*(R a, const Quad<R>& q) { return splat(a) * q; }

// Component j of the result is component |Ij| of q, counted from 1, with the sign of Ij.
template <int I0, int I1, int I2, int I3, class R> LQCD_FN Quad<R> shuffle(const Quad<R>& q) {
  constexpr auto sign = [](int i) { return R(i < 0 ? -1 : 1); };
  constexpr int j0 = (I0 < 0 ? -I0 : I0) - 1, j1 = (I1 < 0 ? -I1 : I1) - 1;
  constexpr int j2 = (I2 < 0 ? -I2 : I2) - 1, j3 = (I3 < 0 ? -I3 : I3) - 1;
  return quad_of(sign(I0), sign(I1), sign(I2), sign(I3)) * permuted<j0, j1, j2, j3>(q);
}
template <class R> LQCD_FN Quad<R> times_i(const Quad<R>& q) { return shuffle<-2, 1, -4, 3>(q); }
template <class R> LQCD_FN Quad<R> swap_spins(const Quad<R>& q) { return shuffle<3, 4, 1, 2>(q); }

template <class R, int N> struct Quads {
  Quad<R> q[N];
};
template <class R> using Spinor = Quads<R, 6>;      // upper spins by colour, then lower spins
template <class R> using HalfSpinor = Quads<R, 3>;  // one chirality, or a spin projection

template <class R, int N> LQCD_FN Quads<R, N> operator+(Quads<R, N> a, const Quads<R, N>& b) {
  UNROLL for (int k = 0; k < N; k++)
    a.q[k] = a.q[k] + b.q[k];
  return a;
}
template <class Factor, class R, int N> LQCD_FN Quads<R, N> operator*(Factor factor, Quads<R, N> a) {
  UNROLL for (int k = 0; k < N; k++)
    a.q[k] = factor * a.q[k];
  return a;
}

template <class R, int N> LQCD_FN Quads<R, N> times_i(Quads<R, N> a) {
  UNROLL for (int k = 0; k < N; k++)
    a.q[k] = times_i(a.q[k]);
  return a;
}
template <class R> LQCD_FN Spinor<R> times_gamma_5(Spinor<R> a) {
  UNROLL for (int k = 3; k < 6; k++)
    a.q[k] = R(-1) * a.q[k];
  return a;
}

template <class To, class R, int N> LQCD_FN Quads<To, N> convert(const Quads<R, N>& a) {
  Quads<To, N> result;
  UNROLL for (int k = 0; k < N; k++)
    result.q[k] = convert<To>(a.q[k]);
  return result;
}

// The real part of (a, b).
template <class R> LQCD_FN PerSite<R> dot(const Spinor<R>& a, const Spinor<R>& b) {
  Quad<R> sum = a.q[0] * b.q[0];
  UNROLL for (int k = 1; k < 6; k++)
    sum = sum + a.q[k] * b.q[k];
  return (component(sum, 0) + component(sum, 1)) + (component(sum, 2) + component(sum, 3));
}

// Half precision is 16-bit fixed point, followed by one float that gives the size of a unit.
constexpr float FULL_SCALE = 32767.0f;
template <class T> constexpr bool is_half = sizeof(T) == 2;
template <class T, int Numbers> constexpr int WORDS = Numbers * int(sizeof(T)) / 4 + (sizeof(T) == 2);

template <class T, int W> LQCD_FN PerSite<Real<T>> unit_of(const Record<W>& record) {
  if constexpr (is_half<T>)
    return number<float>(record, W - 1);
  else
    return Real<T>(1);
}

template <class T, int N, int W> LQCD_FN Quads<Real<T>, N> stored_numbers(const Record<W>& record) {
  Quads<Real<T>, N> result;
  UNROLL for (int k = 0; k < N; k++)
    result.q[k] = widen<T, Real<T>>(record, 4 * k);
  return result;
}

// The stored numbers, still to be multiplied by `unit`: a stencil does that once, after its arithmetic.
template <class T, int N, bool Streaming = false>
LQCD_FN Quads<Real<T>, N> load_unscaled(const char* field, Index site, PerSite<Real<T>>& unit) {
  Record<WORDS<T, 4 * N>> record;
  record.template fetch<Streaming>(field, site);
  unit = unit_of<T>(record);
  return stored_numbers<T, N>(record);
}

template <class T, bool Streaming = false>
LQCD_FN Spinor<Real<T>> load_spinor(const char* field, Index site) {
  PerSite<Real<T>> unit;
  const Spinor<Real<T>> stored = load_unscaled<T, 6, Streaming>(field, site, unit);
  return unit * stored;
}

template <class T, class R, int N> LQCD_FN void store(char* field, Index site, const Quads<R, N>& value) {
  Quads<Real<T>, N> stored = convert<Real<T>>(value);
  Draft<WORDS<T, 4 * N>> draft;
  if constexpr (is_half<T>) {
    Quad<float> sizes = splat(1e-30f);  // keeps the reciprocal finite
    UNROLL for (int k = 0; k < N; k++)
      sizes = larger_magnitude(sizes, stored.q[k]);
    sizes = larger_magnitude(sizes, swap_spins(sizes));
    const PerSite<float> largest = component(larger_magnitude(sizes, shuffle<2, 1, 4, 3>(sizes)), 0);
    stored = (FULL_SCALE / largest) * stored;
    set_last_word(draft, (1 / FULL_SCALE) * largest);
  }
  UNROLL for (int k = 0; k < N; k++)
    narrow<T>(draft, 4 * k, stored.q[k]);
  draft.commit(field, site);
}

// A field has a column of `padded` sites for each flavour of each right-hand side.
template <class T, int Numbers = 24> LQCD_FN char* column_of(char* field, int column, int padded) {
  return field + 4ll * WORDS<T, Numbers> * padded * column;
}
