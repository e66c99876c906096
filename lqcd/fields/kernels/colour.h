// Complex 3x3 matrices in double, and a gauge field as users hold it: [t, z, y, x, mu, 3, 3].
#include "platform.h"

struct alignas(16) Complex {
  double re, im;
};
LQCD_FN Complex operator+(Complex a, Complex b) { return {a.re + b.re, a.im + b.im}; }
LQCD_FN Complex operator-(Complex a, Complex b) { return {a.re - b.re, a.im - b.im}; }
LQCD_FN Complex operator*(Complex a, Complex b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
LQCD_FN Complex operator*(double a, Complex b) { return {a * b.re, a * b.im}; }
LQCD_FN Complex conj(Complex a) { return {a.re, -a.im}; }
LQCD_FN double norm2(Complex a) { return a.re * a.re + a.im * a.im; }

template <int N> struct Square {
  Complex e[N][N];
};
using Colour = Square<3>;

template <int N, class Entry> LQCD_FN Square<N> tabulate(Entry entry) {
  Square<N> result;
  for (int r = 0; r < N; r++)
    for (int c = 0; c < N; c++) result.e[r][c] = entry(r, c);
  return result;
}
template <int N> LQCD_FN Square<N> operator+(const Square<N>& a, const Square<N>& b) {
  return tabulate<N>([&](int r, int c) { return a.e[r][c] + b.e[r][c]; });
}
template <int N> LQCD_FN Square<N> operator-(const Square<N>& a, const Square<N>& b) {
  return tabulate<N>([&](int r, int c) { return a.e[r][c] - b.e[r][c]; });
}
template <int N> LQCD_FN Square<N> operator*(Complex a, const Square<N>& b) {
  return tabulate<N>([&](int r, int c) { return a * b.e[r][c]; });
}
template <int N> LQCD_FN Square<N> operator*(double a, const Square<N>& b) {
  return tabulate<N>([&](int r, int c) { return a * b.e[r][c]; });
}
template <int N> LQCD_FN Square<N> operator*(const Square<N>& a, const Square<N>& b) {
  return tabulate<N>([&](int r, int c) {
    Complex sum = a.e[r][0] * b.e[0][c];
    for (int k = 1; k < N; k++) sum = sum + a.e[r][k] * b.e[k][c];
    return sum;
  });
}
template <int N> LQCD_FN Square<N> adjoint(const Square<N>& a) {
  return tabulate<N>([&](int r, int c) { return conj(a.e[c][r]); });
}
template <int N> LQCD_FN Square<N> diagonal(Complex value) {
  return tabulate<N>([&](int r, int c) { return r == c ? value : Complex{0, 0}; });
}
template <int N> LQCD_FN double norm2(const Square<N>& a) {
  double sum = 0;
  for (int r = 0; r < N; r++)
    for (int c = 0; c < N; c++) sum += norm2(a.e[r][c]);
  return sum;
}

// A site of an array that `Lattice.extend` gave margins. Steps wrap around, which matters only without one.
struct Place {
  int at[4], extent[4];

  LQCD_FN Place(const int (&local)[4], const int (&local_extent)[4], const int (&margin)[4]) {
    UNROLL for (int mu = 0; mu < 4; mu++)
      at[mu] = local[mu] + margin[mu], extent[mu] = local_extent[mu] + 2 * margin[mu];
  }

  LQCD_FN Place moved(int mu, int step) const {
    Place result = *this;
    UNROLL for (int nu = 0; nu < 4; nu++) {
      const int next = at[nu] + (nu == mu ? step : 0);
      result.at[nu] = next < 0 ? next + extent[nu] : next >= extent[nu] ? next - extent[nu] : next;
    }
    return result;
  }

  LQCD_FN long long index() const {
    return (((long long)at[3] * extent[2] + at[2]) * extent[1] + at[1]) * extent[0] + at[0];
  }
};

#if LINKS_IN_PLANES
// The field is [mu, row, column, x % 2, site / 2], so that a GPU's threads on one parity read side by side.
LQCD_FN long long number_of(const Place& place, int mu, int r, int c) {
  const long long half = (long long)place.extent[0] * place.extent[1] * place.extent[2] * place.extent[3] / 2;
  return (2 * (9 * mu + 3 * r + c) + place.at[0] % 2) * half + place.index() / 2;
}

LQCD_FN Colour link_at(const char* gauge, const Place& place, int mu) {
  return tabulate<3>([&](int r, int c) { return ((const Complex*)gauge)[number_of(place, mu, r, c)]; });
}
#else
LQCD_FN Colour link_at(const char* gauge, const Place& place, int mu) {
  return ((const Colour*)gauge)[4 * place.index() + mu];
}
#endif

// The link that a step of +1 or -1 along mu crosses. Moves `place` to its other end.
LQCD_FN Colour cross(const char* gauge, Place& place, int mu, int step) {
  const Place from = place;
  place = place.moved(mu, step);
  return step > 0 ? link_at(gauge, from, mu) : adjoint(link_at(gauge, place, mu));
}
