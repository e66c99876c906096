// All that differs between a GPU and a CPU: registers, memory layout and the way work is launched.
//
// A GPU's thread works on one site. A CPU's may work on several at once, with the same code. Both give
//   Quad<R>     four reals for each of the thread's sites
//   PerSite<R>  one real for each, Index one int, and Total one sum in double
//   Record<W>   the W 32-bit words that a field has at each
//   Draft<W>    the same, being written
// with the functions that convert them, and the two kinds of entry point.
template <class T> struct Arithmetic {
  using type = T;
};
template <> struct Arithmetic<short> {
  using type = float;
};
// The type in which numbers stored as T are computed. Half precision is stored as short.
template <class T> using Real = typename Arithmetic<T>::type;

#if defined(__CUDACC__) || defined(__CUDACC_RTC__) || defined(__HIPCC__) || defined(__HIPCC_RTC__)
#include "platform_gpu.h"
#else
#include "platform_cpu.h"
#endif
