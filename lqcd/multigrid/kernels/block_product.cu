// A block-sparse matrix times COLUMNS vectors. Each site has ROWS rows, and takes WIDTH components from each
// of the BLOCKS sites in its table. Those from a.own_sites on lie on other ranks, and are in a.ghosts.
#include "coarse.h"

constexpr int ROW_TILES = (ROWS + 7) / 8, LENGTH = BLOCKS * WIDTH;

LQCD_FN void work(const Args& a, int item, int group, double*) {
  const int task = item / TEAM, member = item % TEAM, site = task / ROW_TILES, first_row = task % ROW_TILES * 8;
  const auto* octets = (const StoredOctet<Entry>*)a.matrix + (long long)task * LENGTH;
  const int* table = (const int*)a.table + site * BLOCKS;
  OctetSum sums[COLUMNS];
  PARTLY_UNROLLED for (int first = 0; first < LENGTH; first += TEAM) {
    const int k = first + member;
    if (LENGTH % TEAM && k >= LENGTH) break;
    const Octet m = load_octet(octets + k);
    const int from = table[k / WIDTH];
    const bool remote = HAS_GHOSTS && from >= a.own_sites;
    UNROLL for (int c = 0; c < COLUMNS; c++) {
      const Pair* x = coarse_column(remote ? a.ghosts : a.from, group * COLUMNS + c, remote ? a.ghost_stride : a.from_stride);
      sums[c].add(m, x[(remote ? from - a.own_sites : from) * WIDTH + k % WIDTH]);
    }
  }
  UNROLL for (int c = 0; c < COLUMNS; c++) {
    Pair* to = coarse_column(a.to, group * COLUMNS + c, a.to_stride) + site * ROWS + first_row;
    sums[c].store(to, (const float*)a.units + 8 * task, ROWS - first_row);
    clear_padding(a, item, TEAM, group * COLUMNS + c);
  }
}
