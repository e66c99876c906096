// Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). A number depends only on a.seed, a.epoch, a.stream,
// the global site and how many were drawn there before. Needs a.extents, a.origin and a.dims too.
#include "colour.h"

constexpr double TWO_PI = 6.283185307179586476925;

struct Random {
  unsigned counter[4];
  unsigned long long seed;

  LQCD_FN Random(const Args& a, int site) : seed(a.seed) {
    unsigned long long global = 0, stride = 1;
    UNROLL for (int mu = 0; mu < 4; mu++) {
      global += stride * (a.origin[mu] + site % a.extents[mu]);
      site /= a.extents[mu], stride *= a.dims[mu];
    }
    // A site's number has at most 48 bits, which leaves 16 to count its draws.
    counter[0] = unsigned(global), counter[1] = unsigned(global >> 32), counter[2] = a.epoch,
    counter[3] = a.stream;
  }

  // Two numbers between 0 and 1, and never either.
  LQCD_FN Complex uniform() {
    unsigned c[4] = {counter[0], counter[1], counter[2], counter[3]},
             key[2] = {unsigned(seed), unsigned(seed >> 32)};
    counter[1] += 1u << 16;
    UNROLL for (int round = 0; round < 10; round++) {
      const unsigned long long first = 0xD2511F53ull * c[0], second = 0xCD9E8D57ull * c[2];
      c[0] = unsigned(second >> 32) ^ c[1] ^ key[0], c[1] = unsigned(second);
      c[2] = unsigned(first >> 32) ^ c[3] ^ key[1], c[3] = unsigned(first);
      key[0] += 0x9E3779B9u, key[1] += 0xBB67AE85u;
    }
    return {fraction(c[0], c[1]), fraction(c[2], c[3])};
  }

  // Two numbers of unit variance (Box and Muller).
  LQCD_FN Complex normal() {
    const Complex u = uniform();
    return sqrt(-2 * log(u.re)) * Complex{cos(TWO_PI * u.im), sin(TWO_PI * u.im)};
  }

  static LQCD_FN double fraction(unsigned high, unsigned low) {
    return (double((unsigned long long)high << 20 | low >> 12) + 0.5) / 4503599627370496.0;
  }
};
