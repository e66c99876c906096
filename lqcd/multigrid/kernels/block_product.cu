// A block-sparse matrix times COLUMNS vectors. Each site has ROWS rows, and takes WIDTH components from each
// of the BLOCKS sites in its table. Negative ones lie on other ranks, and are in that block's halo.
#include "coarse.h"

constexpr int ROW_TILES = (ROWS + 7) / 8, LENGTH = BLOCKS * WIDTH;

LQCD_FN void work(const Args& a, int item, int group, double*) {
  const int member = item % TEAM, place = item / TEAM / ROW_TILES, tile = item / TEAM % ROW_TILES;
  const int site = LISTED ? ((const int*)a.site_list)[place] : place, task = site * ROW_TILES + tile, first_row = 8 * tile;
  const auto* octets = (const StoredOctet<Entry>*)a.matrix + (long long)task * LENGTH;
  const int* table = (const int*)a.table + site * BLOCKS;
  OctetSum sums[COLUMNS];
  PARTLY_UNROLLED for (int first = 0; first < LENGTH; first += TEAM) {
    const int k = first + member;
    if (LENGTH % TEAM && k >= LENGTH) break;
    const Octet m = load_octet(octets + k);
    const int block = k / WIDTH, from = table[block];
    const bool remote = HAS_HALOS && from < 0;
    UNROLL for (int c = 0; c < COLUMNS; c++) {
      const Pair* x = coarse_column(remote ? a.halos[block] : a.from, group * COLUMNS + c, remote ? a.halo_strides[block] : a.from_stride);
      sums[c].add(m, x[(remote ? -1 - from : from) * WIDTH + k % WIDTH]);
    }
  }
  UNROLL for (int c = 0; c < COLUMNS; c++) {
    Pair* to = coarse_column(a.to, group * COLUMNS + c, a.to_stride) + site * ROWS + first_row;
    sums[c].store(to, (const float*)a.units + 8 * task, ROWS - first_row);
    clear_padding(a, item, TEAM, group * COLUMNS + c);
  }
}
