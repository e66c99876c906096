// Octets times up to four vectors, on the tensor cores of NVIDIA's GPUs since Ampere.
//
// One instruction takes a strip of 16 rows and four of its columns. A lane gives two rows of one octet, and
// the instruction sums over the lanes. It keeps only 11 bits of each factor, so longer numbers go in two
// parts, and the result has nearly the accuracy of single precision.
#include "octets.h"

// These sums take few registers, and the wait for memory is best hidden by many warps.
#undef LQCD_BLOCK_BOUNDS
#define LQCD_BLOCK_BOUNDS(threads) __launch_bounds__(threads, 1024 / (threads))

LQCD_FN float leading_bits(float value) { return __uint_as_float(__float_as_uint(value) & 0xffffe000u); }

LQCD_FN void add_product(float (&sum)[4], const float (&m)[4], float first, float second) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
      : "r"(__float_as_uint(m[0])), "r"(__float_as_uint(m[2])), "r"(__float_as_uint(m[1])), "r"(__float_as_uint(m[3])),
        "r"(__float_as_uint(first)), "r"(__float_as_uint(second)));
}

// Of the rows of `Strips` strips, for `Vectors` vectors. All the lanes of a warp must take part.
template <int Strips, int Vectors> struct StripSums {
  float sums[Strips][4] = {};

  // Of the four columns of an instruction and of the vectors, those that this lane gives to `add`.
  static LQCD_FN int own_column() { return lane_in_tile() % 4; }
  static LQCD_FN int own_vector() { return lane_in_tile() / 8 % Vectors; }

  // `octets` are that column in the first of `tiles` tiles of eight rows, each with `length` columns.
  template <class Entry> LQCD_FN void add(const StoredOctet<Entry>* octets, int tiles, int length, Pair x) {
    const bool gives_imaginary_part = lane_in_tile() & 4;
    const Pair whole = gives_imaginary_part ? Pair{x.im, x.re} : Pair{x.re, -x.im};
    const Pair leading = {leading_bits(whole.re), leading_bits(whole.im)};
    UNROLL for (int strip = 0; strip < Strips; strip++) {
      const int tile = min(2 * strip + lane_in_tile() / 16, tiles - 1);
      const auto words = ((const TwoRows<Entry>*)(octets + tile * length))[lane_in_tile() / 4 % 4];
      float m[4], rest[4];
      UNROLL for (int i = 0; i < 4; i++)
        m[i] = entry_of<Entry>(words.word, i);
      if constexpr (sizeof(Entry) == 2) {
        UNROLL for (int i = 0; i < 4; i++)
          rest[i] = m[i] - leading_bits(m[i]), m[i] = leading_bits(m[i]);
        add_product(sums[strip], rest, leading.re, leading.im);
      }
      add_product(sums[strip], m, whole.re - leading.re, whole.im - leading.im);
      add_product(sums[strip], m, leading.re, leading.im);
    }
  }

  // Each row times its unit, with `stride` from one vector to the next. Only the first `rows` are written.
  LQCD_FN void store(Pair* to, int stride, const float* units, int rows) const {
    const int vector = lane_in_tile() % 4;
    UNROLL for (int i = 0; i < 2 * Strips; i++) {
      const int row = i / 2 * 16 + lane_in_tile() / 4 * 2 + i % 2;
      if (vector < Vectors && row < rows)
        to[vector * stride + row] = {units[row] * sums[i / 2][i % 2 * 2], units[row] * sums[i / 2][i % 2 * 2 + 1]};
    }
  }

 private:
  template <class Entry> struct alignas(4 * sizeof(Entry)) TwoRows {
    unsigned word[sizeof(Entry)];
  };
};
