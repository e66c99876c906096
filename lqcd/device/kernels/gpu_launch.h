// How a GPU's blocks and warps share out the tiles and the sums of a kernel.

// Add up N lists of partial sums. The leader gets the totals.
template <int N>
LQCD_FN void block_sums(const double* const (&lists)[N], int count, int stride, double (&totals)[N]) {
  __shared__ double of_tile[N][TILE];
  UNROLL for (int k = 0; k < N; k++)
    totals[k] = 0;
  constexpr int depth = N > 8 ? 1 : 16 / N;  // loads in flight: waiting for them is most of this kernel
  ROLLED for (int first = threadIdx.x; first < count; first += depth * blockDim.x) {
    double terms[depth][N];
    UNROLL for (int j = 0; j < depth; j++) {
      const int i = first + j * blockDim.x;
      UNROLL for (int k = 0; k < N; k++)
        terms[j][k] = i < count ? lists[k][i * stride] : 0;
    }
    UNROLL for (int j = 0; j < depth; j++) {
      UNROLL for (int k = 0; k < N; k++)
        totals[k] += terms[j][k];
    }
  }
  UNROLL for (int k = 0; k < N; k++) {
    totals[k] = tile_sum(totals[k]);
    if (lane_in_tile() == 0) of_tile[k][threadIdx.x / TILE] = totals[k];
  }
  __syncthreads();
  if (threadIdx.x >= TILE) return;
  UNROLL for (int k = 0; k < N; k++)
    totals[k] = tile_sum(threadIdx.x < blockDim.x / TILE ? of_tile[k][threadIdx.x] : 0);
}

LQCD_FN bool is_leader() { return threadIdx.x == 0; }

template <int Sums, class A> LQCD_FN void work_on_tile(const A& a, int tile, int group) {
  const int item = tile * TILE + lane_in_tile();
  double sums[Sums + 1] = {};
  if (item < a.items) work(a, item, group, sums);
  UNROLL for (int k = 0; k < Sums; k++) {
    const double total = tile_sum(sums[k]);
    if (lane_in_tile() == 0) *partial_sum(a, group, k, tile) = total;
  }
}

#if STAGING_WARPS
// A block has one tile, whose coefficients it stages. Then its warps take the groups in turn.
#define LQCD_SITE_KERNEL(name)                                                         \
  extern "C" __global__ void LQCD_BOUNDS(RESIDENT_BLOCKS) name(const Args a) {         \
    const int tile = a.backwards ? gridDim.x - 1 - blockIdx.x : blockIdx.x;            \
    const int item = tile * TILE + lane_in_tile(), warp = threadIdx.x / TILE;          \
    await_previous_kernel();                                                           \
    if (item < a.items) stage(a, site_of(a, item), warp);                              \
    __syncthreads();                                                                   \
    ROLLED for (int group = warp; group < a.groups; group += STAGING_WARPS) {          \
      asm volatile("" ::: "memory"); /* or all that is staged would go to registers */ \
      if (wanted(a, group)) work_on_tile<SUMS>(a, tile, group);                        \
    }                                                                                  \
  }
#else
// Neighbouring warps take the same tile for different groups, so they share the links through the cache.
// Each 32 groups have warps enough for all. The wanted ones take the first, so idle warps fill whole blocks.
template <bool Grouped, class A>
LQCD_FN bool find_work(const A& a, unsigned tiles, unsigned& tile, int& group) {
  tile = blockIdx.x * (blockDim.x / TILE) + threadIdx.x / TILE, group = 0;
  if constexpr (!Grouped) return tile < tiles && wanted(a, group);
  for (; tile >= TILE * tiles; tile -= TILE * tiles) group += TILE;
  unsigned live = tile_vote(group + lane_in_tile() < a.groups && wanted(a, group + lane_in_tile()));
  const unsigned count = __popc(live);
  if (tile >= count * tiles) return false;
  for (int skipped = tile % count; skipped > 0; skipped--) live &= live - 1;
  tile /= count, group += __ffs(live) - 1;
  return true;
}

#define LQCD_SITE_KERNEL(name)                                                 \
  extern "C" __global__ void LQCD_BOUNDS(RESIDENT_BLOCKS) name(const Args a) { \
    const unsigned tiles = (a.items + TILE - 1) / TILE;                        \
    unsigned tile;                                                             \
    int group;                                                                 \
    await_previous_kernel();                                                   \
    if (find_work<GROUPED>(a, tiles, tile, group))                             \
      work_on_tile<SUMS>(a, a.backwards ? tiles - 1 - tile : tile, group);     \
  }
#endif

#define LQCD_SCALAR_KERNEL(name)                                          \
  extern "C" __global__ void __launch_bounds__(1024) name(const Args a) { \
    await_previous_kernel();                                              \
    finish(a, blockIdx.x);                                                \
  }

// A whole block works on one item and group. Neighbouring blocks take the same item, and share it in the cache.
#define BLOCK_SHARED __shared__
LQCD_FN int warp_in_block() { return threadIdx.x / TILE; }
LQCD_FN int thread_in_block() { return threadIdx.x; }
LQCD_FN void await_block() { __syncthreads(); }

// Start to bring memory into the cache, for a later phase of the block's work.
LQCD_FN void prefetch_in_block(const void* from, int bytes, int threads) {
#ifndef LQCD_HIP
  for (int offset = 128 * threadIdx.x; offset < bytes; offset += 128 * threads)
    asm volatile("prefetch.global.L2 [%0];" ::"l"((const char*)from + offset));
#endif
}

#define LQCD_BLOCK_KERNEL(name)                                                        \
  extern "C" __global__ void LQCD_BLOCK_BOUNDS(TILE * WARPS) name(const Args a) {      \
    await_previous_kernel();                                                           \
    work(a, blockIdx.x / a.groups, blockIdx.x % a.groups);                             \
  }
