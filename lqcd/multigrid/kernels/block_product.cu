// The one product that all coarse operators and transfers are made of. For COLUMNS vectors, at each site:
//
//   to = weight 0 * addend 0 + weight 1 * addend 1 + weight 2 * F (before - M from)
//
// M has ROWS rows, and takes WIDTH components from each of the BLOCKS sites in the site's row of a.table.
// Negative ones lie on other ranks, and are in that block's halo. F acts within the site, on FLAVOURS columns
// together. Any of M, F, `before` and the addends may be absent.
//
// A block of threads has one site, or one of its PARTS if there is no F. Each row's sum is split into SHARES.
#include "coarse.h"

constexpr int LENGTH = BLOCKS * WIDTH, ROW_TILES = (ROWS + 7) / 8, THREADS = WARPS * TEAM;
constexpr int OWN_TILES = (ROW_TILES + PARTS - 1) / PARTS, OWN_ROWS = PARTS > 1 ? 8 * OWN_TILES : ROWS;
constexpr int SITE_ROWS = FLAVOURS * ROWS, SITE_TILES = (SITE_ROWS + 7) / 8, SOURCES = COLUMNS / FLAVOURS;

using Rows = Pair[COLUMNS * OWN_ROWS];

LQCD_FN const StoredOctet<Entry>* tile_octets(const Args& a, int site, int tile) {
  return (const StoredOctet<Entry>*)a.matrix + ((long long)site * ROW_TILES + tile) * LENGTH;
}
LQCD_FN const float* tile_units(const Args& a, int site, int tile) { return (const float*)a.units + 8 * (site * ROW_TILES + tile); }

LQCD_FN const StoredOctet<unsigned short>* site_octets(const Args& a, int site, int tile) {
  return (const StoredOctet<unsigned short>*)a.site_matrix + ((long long)site * SITE_TILES + tile) * SITE_ROWS;
}
LQCD_FN const float* site_units(const Args& a, int site, int tile) { return (const float*)a.site_units + 8 * (site * SITE_TILES + tile); }

// The components of one column of `from` that a block of M multiplies.
LQCD_FN const Pair* components_for(const Args& a, int site, int block, int column) {
  const int from = ((const int*)a.table)[site * BLOCKS + block];
  const bool remote = HAS_HALOS && from < 0;
  const Pair* x = coarse_column(remote ? a.halos[block] : a.from, column, remote ? a.halo_strides[block] : a.from_stride);
  return x + (remote ? -1 - from : from) * WIDTH;
}

#if TENSOR_CORES
#include "products_by_strips.h"
#else
#include "products_by_tiles.h"
#endif

LQCD_FN Pair plus_weighted(const Args& a, Pair sum, int k, Pair x) {
  const float re = float(a.weights_re[k]), im = float(a.weights_im[k]);
  return {sum.re + re * x.re - im * x.im, sum.im + re * x.im + im * x.re};
}

LQCD_FN void work(const Args& a, int item, int group) {
  BLOCK_SHARED Rows shares[SHARES], finished;
  const int site = a.site_list ? ((const int*)a.site_list)[item / PARTS] : item / PARTS;
  const int first_tile = item % PARTS * OWN_TILES, first_row = 8 * first_tile;
  if (HAS_SITE_MATRIX && BLOCKS) prefetch_in_block(site_octets(a, site, 0), 32 * SITE_TILES * SITE_ROWS, THREADS);
  if constexpr (BLOCKS > 0) {
    multiply_neighbours(a, site, first_tile, group, shares);
    await_block();
  }
  const int site_before = a.sites_before ? ((const int*)a.sites_before)[site] : site;
  for (int i = thread_in_block(); i < COLUMNS * OWN_ROWS; i += THREADS) {
    const int column = group * COLUMNS + i / OWN_ROWS, row = first_row + i % OWN_ROWS;
    if (row >= ROWS) continue;
    Pair sum = a.before ? coarse_column(a.before, column, a.before_stride)[site_before * ROWS + row] : Pair{0, 0};
    UNROLL for (int share = 0; share < (BLOCKS ? SHARES : 0); share++)
      sum.re -= shares[share][i].re, sum.im -= shares[share][i].im;
    (HAS_SITE_MATRIX ? shares[0] : finished)[i] = sum;
  }
  if constexpr (HAS_SITE_MATRIX) {
    await_block();
    multiply_within_site(a, site, shares[0], finished);
    await_block();
  }
  for (int i = thread_in_block(); i < COLUMNS * OWN_ROWS; i += THREADS) {
    const int column = group * COLUMNS + i / OWN_ROWS, row = first_row + i % OWN_ROWS;
    if (row >= ROWS) continue;
    Pair sum = plus_weighted(a, {0, 0}, 2, finished[i]);
    UNROLL for (int k = 0; k < 2; k++) {
      if (a.addends[k]) sum = plus_weighted(a, sum, k, coarse_column(a.addends[k], column, a.to_stride)[site * ROWS + row]);
    }
    coarse_column(a.to, column, a.to_stride)[site * ROWS + row] = sum;
  }
  if (item == 0) {
    UNROLL for (int c = 0; c < COLUMNS; c++)
      clear_padding(a, thread_in_block(), THREADS, group * COLUMNS + c);
  }
}
