// CPUs, through the vector extensions of GCC and Clang, and OpenMP.
#define LQCD_FN inline __attribute__((always_inline))
#define UNROLL _Pragma("GCC unroll 80")
#define PARTLY_UNROLLED _Pragma("GCC unroll 2")
#define ROLLED _Pragma("GCC unroll 1")

// The C library's headers would take longer to compile than most kernels.
extern "C" double sqrt(double) noexcept, log(double) noexcept, exp(double) noexcept;
extern "C" double sin(double) noexcept, cos(double) noexcept, fabs(double) noexcept;

#include "cpu_records.h"

// Sites are summed in tiles, so the threads' shares do not change a sum.
constexpr int TILE = 32;

// Add up N lists of partial sums.
template <int N>
LQCD_FN void block_sums(const double* const (&lists)[N], int count, int stride, double (&totals)[N]) {
  for (int k = 0; k < N; k++) {
    totals[k] = 0;
    for (int i = 0; i < count; i++) totals[k] += lists[k][i * stride];
  }
}

LQCD_FN bool is_leader() { return true; }

// A closure is the address of a routine that was compiled apart, and then that of its own Args.
template <class... Rest> LQCD_FN void call_routine(const char* closure, Rest... rest) {
  read_as<void (*)(const void*, Rest...)>(closure)(read_as<const void*>(closure + sizeof(void*)), rest...);
}

// Lanes past the end repeat the first item, which stores the same again, and their terms are dropped.
template <int Sums, class A>
LQCD_FN void work_in_lanes(const A& a, int first, int end, int group, double* sums) {
#if LANES == 1
  work(a, first, group, sums);
#else
#define ITEM_IN(lane) first + lane < end ? first + lane : first
  Total terms[Sums + 1] = {};
  work(a, Index{EACH_LANE(ITEM_IN)}, group, terms);
  UNROLL for (int lane = 0; lane < LANES; lane++)
    for (int k = 0; k < Sums && first + lane < end; k++) sums[k] += terms[k].of[lane];
#endif
}

#define THREADED _Pragma("omp parallel for schedule(static) num_threads(threads) firstprivate(a)")

#define LQCD_SITE_KERNEL(name)                                                    \
  extern "C" void name(const Args* arguments, int threads) {                      \
    const Args a = *arguments;                                                    \
    bool any = false;                                                             \
    for (int group = 0; group < a.groups; group++) any |= wanted(a, group);       \
    if (!any) return;                                                             \
    THREADED for (int tile = 0; tile < (a.items + TILE - 1) / TILE; tile++) {     \
      const int end = (tile + 1) * TILE < a.items ? (tile + 1) * TILE : a.items;  \
      for (int group = 0; group < a.groups; group++) {                            \
        if (!wanted(a, group)) continue;                                          \
        double sums[SUMS + 1] = {};                                               \
        for (int item = tile * TILE; item < end; item += LANES)                   \
          work_in_lanes<SUMS>(a, item, end, group, sums);                         \
        for (int k = 0; k < SUMS; k++) *partial_sum(a, group, k, tile) = sums[k]; \
      }                                                                           \
    }                                                                             \
  }

#define LQCD_SCALAR_KERNEL(name)                                                 \
  extern "C" void name(const Args* arguments, int systems) {                     \
    for (int system = 0; system < systems; system++) finish(*arguments, system); \
  }

// A block is one thread.
#define BLOCK_SHARED
LQCD_FN int warp_in_block() { return 0; }
LQCD_FN int thread_in_block() { return 0; }
LQCD_FN void await_block() {}
LQCD_FN void prefetch_in_block(const void*, int, int) {}

#define LQCD_BLOCK_KERNEL(name)                                          \
  extern "C" void name(const Args* arguments, int threads) {             \
    const Args a = *arguments;                                           \
    THREADED for (int item = 0; item < a.items; item++)                  \
      for (int group = 0; group < a.groups; group++) work(a, item, group); \
  }
