// The coarse vector P^dagger v. A team takes eight rows of each chirality of one aggregate.
#include "transfer.h"

LQCD_FN void work(const Args& a, int item, int group, double*) {
  const int aggregate = item / TEAM / ROW_TILES, tile = item / TEAM % ROW_TILES;
  OctetSum sums[2][COLUMNS];
  for (int place = item % TEAM; place < a.room; place += TEAM) {
    const int site = ((const int*)a.members)[aggregate * a.room + place];
    if (site < 0) continue;
    Spinor<float> v[COLUMNS];
    UNROLL for (int c = 0; c < COLUMNS; c++)
      v[c] = convert<float>(load_spinor<Store>(column_of<Store>(a.from, group * COLUMNS + c, a.padded), site));
    UNROLL for (int k = 0; k < 12; k++) {
      const Octet m = octet_of(a, row_tile(aggregate, k / 6, tile), place, k % 6);
      UNROLL for (int c = 0; c < COLUMNS; c++)
        sums[k / 6][c].add(m, {component(v[c].q[k / 2], k % 2 * 2), component(v[c].q[k / 2], k % 2 * 2 + 1)});
    }
  }
  UNROLL for (int c = 0; c < COLUMNS; c++) {
    Pair* to = coarse_column(a.to, group * COLUMNS + c, a.to_stride) + 2 * VECTORS * aggregate + 8 * tile;
    UNROLL for (int chirality = 0; chirality < 2; chirality++) {
      const float* units = (const float*)a.units + 8 * row_tile(aggregate, chirality, tile);
      sums[chirality][c].store(to + VECTORS * chirality, units, VECTORS - 8 * tile);
    }
    clear_padding(a, item, TEAM, group * COLUMNS + c);
  }
}
