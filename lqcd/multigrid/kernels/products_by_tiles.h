// The two products of block_product.cu, where a warp takes one share of eight rows at a time.

LQCD_FN void multiply_tile(const Args& a, int site, int tile, int share, int group, Pair* to) {
  OctetSum sums[COLUMNS];
  const auto add = [&](int block, int component) {
    const Octet m = load_octet(tile_octets(a, site, tile) + block * WIDTH + component);
    UNROLL for (int c = 0; c < COLUMNS; c++)
      sums[c].add(m, components_for(a, site, block, group * COLUMNS + c)[component]);
  };
  if constexpr (TEAM == 1) {
    for (int block = 0; block < BLOCKS; block++) {
      PARTLY_UNROLLED for (int component = 0; component < WIDTH; component++) add(block, component);
    }
  } else {
    PARTLY_UNROLLED for (int first = 0; first < LENGTH; first += SHARES * TEAM) {
      const int k = first + share * TEAM + thread_in_block() % TEAM;
      if (LENGTH % (SHARES * TEAM) == 0 || k < LENGTH) add(k / WIDTH, k % WIDTH);
    }
  }
  UNROLL for (int c = 0; c < COLUMNS; c++)
    sums[c].store(to + c * OWN_ROWS, tile_units(a, site, tile), ROWS - 8 * tile);
}

LQCD_FN void multiply_neighbours(const Args& a, int site, int first_tile, int group, Rows* shares) {
  ROLLED for (int task = warp_in_block(); task < OWN_TILES * SHARES; task += WARPS) {
    const int tile = task / SHARES, share = task % SHARES;
    if (first_tile + tile < ROW_TILES) multiply_tile(a, site, first_tile + tile, share, group, shares[share] + 8 * tile);
  }
}

LQCD_FN void multiply_within_site(const Args& a, int site, const Rows& from, Rows& to) {
  for (int tile = warp_in_block(); tile < SITE_TILES; tile += WARPS) {
    OctetSum sums[SOURCES];
    PARTLY_UNROLLED for (int first = 0; first < SITE_ROWS; first += TEAM) {
      const int k = first + thread_in_block() % TEAM;
      if (SITE_ROWS % TEAM && k >= SITE_ROWS) break;
      const Octet m = load_octet(site_octets(a, site, tile) + k);
      UNROLL for (int s = 0; s < SOURCES; s++)
        sums[s].add(m, from[s * SITE_ROWS + k]);
    }
    UNROLL for (int s = 0; s < SOURCES; s++)
      sums[s].store(to + s * SITE_ROWS + 8 * tile, site_units(a, site, tile), SITE_ROWS - 8 * tile);
  }
}
