// CPUs, through the vector extensions of GCC and Clang, and OpenMP.
#define LQCD_FN inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 80")
#define ROLLED _Pragma("GCC unroll 1")

// The C library's headers would take longer to compile than most kernels.
extern "C" double sqrt(double) noexcept, log(double) noexcept, exp(double) noexcept;
extern "C" double sin(double) noexcept, cos(double) noexcept, fabs(double) noexcept;

// Sites are summed in tiles, so the threads' shares do not change a sum.
constexpr int TILE = 32;

template <class T> struct Lanes {
  typedef T type __attribute__((vector_size(4 * sizeof(T))));
};

template <class R> struct Quad {
  typename Lanes<R>::type v;
};
template <class R> LQCD_FN Quad<R> operator+(const Quad<R>& a, const Quad<R>& b) { return {a.v + b.v}; }
template <class R> LQCD_FN Quad<R> operator-(const Quad<R>& a, const Quad<R>& b) { return {a.v - b.v}; }
template <class R> LQCD_FN Quad<R> operator*(const Quad<R>& a, const Quad<R>& b) { return {a.v * b.v}; }
LQCD_FN Quad<float> larger_magnitude(const Quad<float>& so_far, const Quad<float>& a) {
  const Lanes<float>::type size = (Lanes<float>::type)((Lanes<int>::type)a.v & 0x7fffffff);
  return {so_far.v > size ? so_far.v : size};
}

template <class R> LQCD_FN void spill(R* into, const Quad<R>& q) { __builtin_memcpy(into, &q, sizeof q); }

// A site's words lie together, and are read where they are.
template <int W> struct Record {
  const char* bytes;
  template <bool Streaming = false> LQCD_FN void fetch(const char* field, int site) {
    bytes = field + 4ll * W * site;
  }
};

template <int W> struct Draft {
  char bytes[4 * W];
  LQCD_FN void commit(char* field, int site) const { __builtin_memcpy(field + 4ll * W * site, bytes, 4 * W); }
};

// Number i of a record of T.
template <class T, int W> LQCD_FN auto number(const Record<W>& record, int i) {
  T value;
  __builtin_memcpy(&value, record.bytes + sizeof(T) * i, sizeof(T));
  if constexpr (sizeof(T) == 2)
    return float(value);
  else
    return value;
}

template <class T, class R, int W> LQCD_FN Quad<R> widen(const Record<W>& record, int first) {
  typename Lanes<T>::type stored;
  __builtin_memcpy(&stored, record.bytes + sizeof(T) * first, sizeof stored);
  if constexpr (sizeof(T) == 2) {
    const Lanes<int>::type wide = {stored[0], stored[1], stored[2], stored[3]};
    return {__builtin_convertvector(wide, typename Lanes<R>::type)};
  } else {
    return {__builtin_convertvector(stored, typename Lanes<R>::type)};
  }
}

constexpr float ROUNDER = 12582912.0f;  // 1.5 * 2^23: adding it leaves the integer in the low bits

// Set numbers i and i + 1, for an even i. A short is rounded to the nearest.
template <class T, class R, int W> LQCD_FN void set_pair(Draft<W>& draft, int i, R a, R b) {
  const auto stored = [](R value) { return sizeof(T) == 2 ? T(float(value) + ROUNDER - ROUNDER) : T(value); };
  const T pair[2] = {stored(a), stored(b)};
  __builtin_memcpy(draft.bytes + sizeof(T) * i, pair, sizeof pair);
}

template <class T, class R, int W> LQCD_FN void narrow(Draft<W>& draft, int first, const Quad<R>& q) {
  typename Lanes<T>::type stored;
  if constexpr (sizeof(T) == 2)
    stored = __builtin_convertvector((Lanes<int>::type)(q.v + ROUNDER), Lanes<short>::type);
  else
    stored = __builtin_convertvector(q.v, typename Lanes<T>::type);
  __builtin_memcpy(draft.bytes + sizeof(T) * first, &stored, sizeof stored);
}

template <int W> LQCD_FN void set_last_word(Draft<W>& draft, float value) {
  __builtin_memcpy(draft.bytes + 4 * (W - 1), &value, 4);
}

template <int W> LQCD_FN void copy_record(char* to, const char* from, int site) {
  __builtin_memcpy(to + 4ll * W * site, from + 4ll * W * site, 4 * W);
}

// Add up N lists of partial sums.
template <int N>
LQCD_FN void block_sums(const double* const (&lists)[N], int count, int stride, double (&totals)[N]) {
  for (int k = 0; k < N; k++) {
    totals[k] = 0;
    for (int i = 0; i < count; i++) totals[k] += lists[k][i * stride];
  }
}

LQCD_FN bool is_leader() { return true; }

#define THREADED _Pragma("omp parallel for schedule(static) num_threads(threads) firstprivate(a)")

#define LQCD_SITE_KERNEL(name)                                                       \
  extern "C" void name(const Args* arguments, int threads) {                         \
    const Args a = *arguments;                                                       \
    bool any = false;                                                                \
    for (int group = 0; group < a.groups; group++) any |= wanted(a, group);          \
    if (!any) return;                                                                \
    THREADED for (int tile = 0; tile < (a.items + TILE - 1) / TILE; tile++) {        \
      const int end = (tile + 1) * TILE < a.items ? (tile + 1) * TILE : a.items;     \
      for (int group = 0; group < a.groups; group++) {                               \
        if (!wanted(a, group)) continue;                                             \
        double sums[SUMS + 1] = {};                                                  \
        for (int item = tile * TILE; item < end; item++) work(a, item, group, sums); \
        for (int k = 0; k < SUMS; k++) *partial_sum(a, group, k, tile) = sums[k];    \
      }                                                                              \
    }                                                                                \
  }

#define LQCD_SCALAR_KERNEL(name)                                                 \
  extern "C" void name(const Args* arguments, int systems) {                     \
    for (int system = 0; system < systems; system++) finish(*arguments, system); \
  }
