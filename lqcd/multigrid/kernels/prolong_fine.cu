// The fine vector P v, on the odd sites. An item is a place in an aggregate.
#include "transfer.h"

LQCD_FN Octet coefficients(const Args& a, int column, int aggregate, int chirality, int tile) {
  const Pair* from = coarse_column(a.from, column, a.from_stride) + (2 * aggregate + chirality) * VECTORS + 8 * tile;
  const float* units = (const float*)a.units + 8 * row_tile(aggregate, chirality, tile);
  Octet x;
  UNROLL for (int r = 0; r < 8; r++) {
    const Pair value = VECTORS % 8 == 0 || 8 * tile + r < VECTORS ? from[r] : Pair{0, 0};
    x.v[2 * r] = units[r] * value.re, x.v[2 * r + 1] = units[r] * value.im;
  }
  return x;
}

LQCD_FN void work(const Args& a, int item, int group, double*) {
  const int aggregate = item / a.room, place = item % a.room, site = ((const int*)a.members)[item];
  if (site < 0) return;
  Spinor<float> v[COLUMNS];
  UNROLL for (int chirality = 0; chirality < 2; chirality++) {
    OctetDot sums[COLUMNS][6];
    ROLLED for (int tile = 0; tile < ROW_TILES; tile++) {
      Octet x[COLUMNS];
      UNROLL for (int c = 0; c < COLUMNS; c++)
        x[c] = coefficients(a, group * COLUMNS + c, aggregate, chirality, tile);
      UNROLL for (int k = 0; k < 6; k++) {
        const Octet m = octet_of(a, row_tile(aggregate, chirality, tile), place, k);
        UNROLL for (int c = 0; c < COLUMNS; c++)
          sums[c][k].add(m, x[c]);
      }
    }
    UNROLL for (int n = 0; n < 3 * COLUMNS; n++) {
      const Pair first = sums[n / 3][n % 3 * 2].total(), second = sums[n / 3][n % 3 * 2 + 1].total();
      v[n / 3].q[3 * chirality + n % 3] = quad_of(first.re, first.im, second.re, second.im);
    }
  }
  UNROLL for (int c = 0; c < COLUMNS; c++)
    store<Store>(column_of<Store>(a.fine, group * COLUMNS + c, a.padded), site, v[c]);
}
