// P^dagger on the odd sites of the fine lattice. Each aggregate has VECTORS rows for each chirality, and lists
// a.room sites in a.members, with -1 for none. Its columns run over TEAM sites, six components, and so on.
#include "coarse.h"
#include "spinor.h"

constexpr int ROW_TILES = (VECTORS + 7) / 8;

LQCD_FN int row_tile(int aggregate, int chirality, int tile) { return (2 * aggregate + chirality) * ROW_TILES + tile; }

// Component k of a chirality is spin k % 2 of colour k / 2, as in a Spinor.
LQCD_FN Octet octet_of(const Args& a, int row_tile, int place, int k) {
  const auto* row = (const StoredOctet<Entry>*)a.matrix + 6ll * a.room * row_tile;
  return load_octet(row + (place / TEAM * 6 + k) * TEAM + place % TEAM);
}
