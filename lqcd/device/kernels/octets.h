// Eight complex numbers of a matrix, one from each of eight rows: the unit in which small dense matrices
// are stored and multiplied. They are 8 or 16 bits of type Entry, with the middle of its range as zero.
//
// A team works on eight rows together, each member taking every TEAM-th column. On a GPU it is a warp, so
// its loads are contiguous. On a CPU it is one thread, and an octet is one vector register.
#include "platform.h"

struct alignas(8) Pair {
  float re, im;
};

template <class Entry> constexpr int ZERO_ENTRY = 1 << (8 * sizeof(Entry) - 1);
template <class Entry> struct alignas(16) StoredOctet {
  Entry entry[16];
};

#ifdef LQCD_GPU

constexpr int TEAM = TILE;

struct Octet {
  float v[16];
};

// Entry i of some words. Put into the mantissa of 2^23, it is converted at eight times the rate of a cast.
template <class Entry> LQCD_FN float entry_of(const unsigned* words, int i) {
  const unsigned pick = sizeof(Entry) == 1 ? 0x7440 + i % 4 : i % 2 ? 0x7432 : 0x7410;
  const unsigned bits = __byte_perm(words[i * sizeof(Entry) / 4], 0x4B000000u, pick);
  return __uint_as_float(bits) - (8388608.0f + ZERO_ENTRY<Entry>);
}

template <class Entry> LQCD_FN Octet load_octet(const StoredOctet<Entry>* from) {
  constexpr int per_load = 16 / sizeof(Entry);
  Octet m;
  UNROLL for (int part = 0; part < int(sizeof(Entry)); part++) {
    const uint4 loaded = ((const uint4*)from)[part];
    const unsigned words[4] = {loaded.x, loaded.y, loaded.z, loaded.w};
    UNROLL for (int i = 0; i < per_load; i++)
      m.v[per_load * part + i] = entry_of<Entry>(words, i);
  }
  return m;
}

LQCD_FN float team_max(float value) {
  UNROLL for (int distance = TEAM / 2; distance > 0; distance /= 2)
    value = fmaxf(value, from_lane_across(value, distance));
  return value;
}

// Of octets times numbers.
struct OctetSum {
  float v[16] = {};

  LQCD_FN void add(const Octet& m, Pair x) {
    UNROLL for (int i = 0; i < 16; i += 2) {
      v[i] = fmaf(-m.v[i + 1], x.im, fmaf(m.v[i], x.re, v[i]));
      v[i + 1] = fmaf(m.v[i + 1], x.re, fmaf(m.v[i], x.im, v[i + 1]));
    }
  }

  // Each exchange halves what a lane holds, so sixteen sums take sixteen shuffles.
  template <int Kept> LQCD_FN void fold() {
    const bool upper = lane_in_tile() & 2 * Kept;
    UNROLL for (int i = 0; i < Kept; i++)
      v[i] = (upper ? v[i + Kept] : v[i]) + from_lane_across(upper ? v[i] : v[i + Kept], 2 * Kept);
  }

  // The team's total, each row times its unit. Only the first `rows` are written.
  LQCD_FN void store(Pair* to, const float* units, int rows) {
    fold<8>(), fold<4>(), fold<2>(), fold<1>();
    const float total = v[0] + from_lane_across(v[0], 1);
    const int i = lane_in_tile() / 2;
    if (lane_in_tile() % 2 == 0 && i < 2 * rows) ((float*)to)[i] = units[i / 2] * total;
  }
};

// Of inner products of octets.
struct OctetDot {
  Pair sum = {};

  LQCD_FN void add(const Octet& m, const Octet& x) {
    UNROLL for (int i = 0; i < 16; i += 2) {
      sum.re = fmaf(m.v[i + 1], x.v[i + 1], fmaf(m.v[i], x.v[i], sum.re));
      sum.im = fmaf(-m.v[i + 1], x.v[i], fmaf(m.v[i], x.v[i + 1], sum.im));
    }
  }
  LQCD_FN Pair total() const { return sum; }
};

#else

constexpr int TEAM = 1;

struct Octet {
  Vector<float, 16> v;
};

template <class Entry> LQCD_FN Octet load_octet(const StoredOctet<Entry>* from) {
  const auto stored = read_as<Vector<Entry, 16>>((const char*)from);
  const auto wide = __builtin_convertvector(__builtin_convertvector(stored, Vector<unsigned short, 16>), Vector<int, 16>);
  return {__builtin_convertvector(wide - ZERO_ENTRY<Entry>, Vector<float, 16>)};
}

LQCD_FN float team_max(float value) { return value; }

struct OctetSum {
  Vector<float, 16> by_re = {}, by_im = {};

  LQCD_FN void add(const Octet& m, Pair x) { by_re += m.v * x.re, by_im += m.v * x.im; }

  LQCD_FN void store(Pair* to, const float* units, int rows) {
    const Vector<float, 16> re = by_re, im = by_im;  // indexing the sums themselves would keep them in memory
    for (int r = 0; r < 8 && r < rows; r++)
      to[r] = {units[r] * (re[2 * r] - im[2 * r + 1]), units[r] * (re[2 * r + 1] + im[2 * r])};
  }
};

struct OctetDot {
  Vector<float, 16> straight = {}, crossed = {};

  LQCD_FN void add(const Octet& m, const Octet& x) {
#define TURNED(i) x.v[i + 1], -x.v[i], x.v[i + 3], -x.v[i + 2]
    straight += m.v * x.v, crossed += m.v * Vector<float, 16>{TURNED(0), TURNED(4), TURNED(8), TURNED(12)};
  }

  static LQCD_FN float sum_of(const Vector<float, 16>& v) {
    const auto quarter = [&](int k) { return read_as<Vector<float, 4>>((const char*)&v + 16 * k); };
    const Vector<float, 4> q = (quarter(0) + quarter(1)) + (quarter(2) + quarter(3));
    return (q[0] + q[1]) + (q[2] + q[3]);
  }
  LQCD_FN Pair total() const { return {sum_of(straight), sum_of(crossed)}; }
};

#endif
