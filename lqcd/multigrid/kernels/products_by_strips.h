// The two products of block_product.cu on tensor cores. A warp takes one share of all the rows of M, and
// whole strips of F.
#include "tensor_cores.h"

LQCD_FN void multiply_neighbours(const Args& a, int site, int first_tile, int group, Rows* shares) {
  constexpr int STRIPS = (OWN_TILES + 1) / 2, SPAN = (LENGTH + 4 * SHARES - 1) / (4 * SHARES) * 4;
  constexpr int WORDS_OF_A_STEP = STRIPS * sizeof(Entry), IN_FLIGHT = (18 + WORDS_OF_A_STEP - 1) / WORDS_OF_A_STEP;
  const int first = warp_in_block() * SPAN, tiles = ROW_TILES - (PARTS > 1 ? first_tile : 0);
  StripSums<STRIPS, COLUMNS> sums;
#pragma unroll IN_FLIGHT
  for (int step = 0; step < SPAN; step += 4) {
    const bool exists = SPAN * SHARES == LENGTH || first + step + sums.own_column() < LENGTH;
    const int k = exists ? first + step + sums.own_column() : LENGTH - 1;
    const int block = SPAN * SHARES == LENGTH && WIDTH % SPAN == 0 ? first / WIDTH : k / WIDTH;
    const Pair x = components_for(a, site, block, group * COLUMNS + sums.own_vector())[k - block * WIDTH];
    sums.add(tile_octets(a, site, first_tile) + k, tiles, LENGTH, exists ? x : Pair{0, 0});
  }
  sums.store(shares[warp_in_block()], OWN_ROWS, tile_units(a, site, first_tile), min(OWN_ROWS, ROWS - 8 * first_tile));
}

LQCD_FN void multiply_within_site(const Args& a, int site, const Rows& from, Rows& to) {
  for (int tile = 2 * warp_in_block(); tile < SITE_TILES; tile += 2 * WARPS) {
    StripSums<1, SOURCES> sums;
#pragma unroll 12
    for (int step = 0; step < SITE_ROWS; step += 4) {
      const bool exists = SITE_ROWS % 4 == 0 || step + sums.own_column() < SITE_ROWS;
      const int k = exists ? step + sums.own_column() : 0;
      const Pair x = from[sums.own_vector() * SITE_ROWS + k];
      sums.add(site_octets(a, site, tile) + k, SITE_TILES - tile, SITE_ROWS, exists ? x : Pair{0, 0});
    }
    sums.store(to + 8 * tile, SITE_ROWS, site_units(a, site, tile), SITE_ROWS - 8 * tile);
  }
}
