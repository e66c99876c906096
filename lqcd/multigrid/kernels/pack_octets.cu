// Round matrices [site, a.rows, a.width] in complex float to octets, with a unit for each row. If there is
// a table [site / a.sharing, a.length], it says which of the columns to take, or -1 for zeros.
#include "octets.h"

LQCD_FN void work(const Args& a, int item, int, double*) {
  const int task = item / TEAM, row_tiles = (a.rows + 7) / 8, site = task / row_tiles, first_row = task % row_tiles * 8;
  const auto entry = [&](int r, int k) {
    const int column = a.columns ? ((const int*)a.columns)[(long long)(site / a.sharing) * a.length + k] : k;
    const bool exists = column >= 0 && first_row + r < a.rows;
    return exists ? ((const Pair*)a.from)[((long long)site * a.rows + first_row + r) * a.width + column] : Pair{0, 0};
  };
  float scales[8] = {};
  for (int k = item % TEAM; k < a.length; k += TEAM) {
    UNROLL for (int r = 0; r < 8; r++) {
      const Pair e = entry(r, k);
      const float re = e.re < 0 ? -e.re : e.re, im = e.im < 0 ? -e.im : e.im, size = re > im ? re : im;
      scales[r] = size > scales[r] ? size : scales[r];
    }
  }
  UNROLL for (int r = 0; r < 8; r++) {
    const float unit = (team_max(scales[r]) + 1e-30f) / (ZERO_ENTRY<Entry> - 1);
    if (item % TEAM == 0) ((float*)a.units)[8 * task + r] = unit;
    scales[r] = 1 / unit;
  }
  for (int k = item % TEAM; k < a.length; k += TEAM) {
    StoredOctet<Entry> stored;
    UNROLL for (int r = 0; r < 8; r++) {
      const Pair e = entry(r, k);
      stored.entry[2 * r] = Entry(int(scales[r] * e.re + (ZERO_ENTRY<Entry> + 0.5f)));
      stored.entry[2 * r + 1] = Entry(int(a.imaginary_sign * scales[r] * e.im + (ZERO_ENTRY<Entry> + 0.5f)));
    }
    ((StoredOctet<Entry>*)a.matrix)[(long long)task * a.length + k] = stored;
  }
}
