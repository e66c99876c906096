// A CPU's registers. One that is wider than a Quad of floats holds those of LANES sites side by side.
// That is for the kernels in float that allow SEVERAL_SITES.
#if SEVERAL_SITES && defined(__AVX512BW__)
#define LANES 4
#define EACH_LANE(f) f(0), f(1), f(2), f(3)
#elif SEVERAL_SITES && defined(__AVX2__)
#define LANES 2
#define EACH_LANE(f) f(0), f(1)
#else
#define LANES 1
#define EACH_LANE(f) f(0)
#endif

template <class T, int N> struct VectorOf {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};
template <class T, int N = 4 * LANES> using Vector = typename VectorOf<T, N>::type;

template <class R> struct Quad {
  Vector<R> v;
};
template <class R> LQCD_FN Quad<R> operator+(const Quad<R>& a, const Quad<R>& b) { return {a.v + b.v}; }
template <class R> LQCD_FN Quad<R> operator-(const Quad<R>& a, const Quad<R>& b) { return {a.v - b.v}; }
template <class R> LQCD_FN Quad<R> operator*(const Quad<R>& a, const Quad<R>& b) { return {a.v * b.v}; }
LQCD_FN Quad<float> larger_magnitude(const Quad<float>& so_far, const Quad<float>& a) {
  const Vector<float> size = (Vector<float>)((Vector<int>)a.v & 0x7fffffff);
  return {so_far.v > size ? so_far.v : size};
}

template <class To, class R> LQCD_FN Quad<To> convert(const Quad<R>& q) {
  return {__builtin_convertvector(q.v, Vector<To>)};
}

template <class R> LQCD_FN Quad<R> quad_of(R a, R b, R c, R d) {
#define THE_SAME(lane) a, b, c, d
  return {Vector<R>{EACH_LANE(THE_SAME)}};
}

template <int J0, int J1, int J2, int J3, class R> LQCD_FN Quad<R> permuted(const Quad<R>& q) {
#define PERMUTED(lane) q.v[4 * lane + J0], q.v[4 * lane + J1], q.v[4 * lane + J2], q.v[4 * lane + J3]
  return {Vector<R>{EACH_LANE(PERMUTED)}};
}

#if LANES == 1

using Index = int;
using Total = double;
template <class R> using PerSite = R;

template <class T> LQCD_FN T in_lane(T value, int) { return value; }
template <class R> LQCD_FN R component(const Quad<R>& q, int j) { return q.v[j]; }
template <class R> LQCD_FN Quad<R> per_spin(R first, R second) {
  return quad_of(first, first, second, second);
}
template <class R> LQCD_FN void spill(R* into, const Quad<R>& q) { __builtin_memcpy(into, &q, sizeof q); }

#else

using Index = Vector<int, LANES>;

// Each site's number fills that site's Quad.
template <class R> struct PerSite : Quad<R> {
  PerSite() = default;
  LQCD_FN PerSite(const Quad<R>& q) : Quad<R>(q) {}
  LQCD_FN PerSite(R same) : Quad<R>(quad_of(same, same, same, same)) {}
  friend LQCD_FN PerSite operator-(const PerSite& a) { return Quad<R>{-a.v}; }
  friend LQCD_FN PerSite operator/(R a, const PerSite& b) { return Quad<R>{a / b.v}; }
};

LQCD_FN int in_lane(Index index, int lane) { return index[lane]; }
LQCD_FN float in_lane(const PerSite<float>& value, int lane) { return value.v[4 * lane]; }

struct Total {
  double of[LANES];
  LQCD_FN void operator+=(const PerSite<float>& term) {
    UNROLL for (int lane = 0; lane < LANES; lane++)
      of[lane] += in_lane(term, lane);
  }
};

LQCD_FN PerSite<float> component(const Quad<float>& q, int j) {
  if (j < 2) return j == 0 ? permuted<0, 0, 0, 0>(q) : permuted<1, 1, 1, 1>(q);
  return j == 2 ? permuted<2, 2, 2, 2>(q) : permuted<3, 3, 3, 3>(q);
}

LQCD_FN Quad<float> per_spin(const PerSite<float>& first, const PerSite<float>& second) {
#define HALF_OF_EACH(lane) \
  first.v[4 * lane], first.v[4 * lane + 1], second.v[4 * lane + 2], second.v[4 * lane + 3]
  return {Vector<float>{EACH_LANE(HALF_OF_EACH)}};
}

LQCD_FN void spill(PerSite<float>* into, const Quad<float>& q) {
  UNROLL for (int j = 0; j < 4; j++)
    into[j] = component(q, j);
}

#endif

template <class F> LQCD_FN Index each_site(Index index, F f) {
#define MAPPED(lane) f(in_lane(index, lane))
  return Index{EACH_LANE(MAPPED)};
}
