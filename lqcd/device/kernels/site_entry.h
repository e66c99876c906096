// What follows a site kernel's `work`. A kernel that can be idle defines LQCD_GATED and its own `wanted`.
#ifndef LQCD_GATED
LQCD_FN bool wanted(const Args&, int) { return true; }
#endif

LQCD_FN double* partial_sum(const Args& a, int group, int k, int tile) {
  return (double*)a.partials + (long long)(group * SUMS + k) * a.tiles_summed + tile;
}
