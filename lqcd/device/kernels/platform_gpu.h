// NVIDIA and AMD GPUs. What differs between the vendors appears only here and in tensor_cores.h.
#define LQCD_GPU
#define LQCD_FN __device__ __forceinline__
#define UNROLL _Pragma("unroll")
#define PARTLY_UNROLLED _Pragma("unroll 6")
#define ROLLED _Pragma("unroll 1")

#if defined(__HIPCC__) || defined(__HIPCC_RTC__)
#ifndef __HIPCC_RTC__
#include <hip/hip_runtime.h>
#endif
#define LQCD_HIP
#endif

// Sites are interleaved, and summed, in tiles of 32: a warp, or half of a 64-lane wavefront.
constexpr int TILE = 32;

LQCD_FN int lane_in_tile() { return threadIdx.x % TILE; }

// The value of the lane whose number differs from this one's in the bits of `distance`.
template <class T> LQCD_FN T from_lane_across(T value, int distance) {
#ifdef LQCD_HIP
  return __shfl_xor(value, distance, TILE);
#else
  return __shfl_xor_sync(0xffffffffu, value, distance);
#endif
}

LQCD_FN double tile_sum(double value) {
  UNROLL for (int distance = TILE / 2; distance > 0; distance /= 2)
    value += from_lane_across(value, distance);
  return value;
}

// Bit k is the condition of lane k.
LQCD_FN unsigned tile_vote(bool condition) {
#ifdef LQCD_HIP
  return __ballot(condition) >> (__lane_id() & TILE);
#else
  return __ballot_sync(0xffffffffu, condition);
#endif
}

// A streaming load tells the caches that its data will not be needed again.
template <bool Streaming, class V> LQCD_FN V load_words(const V* from) {
#ifndef LQCD_HIP
  if constexpr (Streaming) return __ldcs(from);
#endif
  return *from;
}

// N words, as one instruction under a predicate: a compiler would branch around several loads.
template <int N> LQCD_FN void load_if(bool wanted, const void* from, unsigned* to) {
#ifdef LQCD_HIP
  if (wanted) __builtin_memcpy(to, from, 4 * N);
#else
#define LQCD_IF_WANTED(load, ...) \
  asm volatile("{.reg .pred p; " load "}" : __VA_ARGS__ : "l"(from), "r"(int(wanted)))
  if constexpr (N == 4)
    LQCD_IF_WANTED("setp.ne.b32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4];", "+r"(to[0]), "+r"(to[1]),
                   "+r"(to[2]), "+r"(to[3]));
  else if constexpr (N == 2)
    LQCD_IF_WANTED("setp.ne.b32 p, %3, 0; @p ld.global.v2.b32 {%0, %1}, [%2];", "+r"(to[0]), "+r"(to[1]));
  else
    LQCD_IF_WANTED("setp.ne.b32 p, %2, 0; @p ld.global.b32 %0, [%1];", "+r"(to[0]));
#endif
}

// Since Hopper a kernel can be set up while the one before it drains. Nothing is read before this returns.
LQCD_FN void await_previous_kernel() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A thread has one site.
using Index = int;
using Total = double;
template <class R> using PerSite = R;
template <class F> LQCD_FN Index each_site(Index index, F f) { return f(index); }

template <class R> struct Quad {
  R v[4];
};
#define LQCD_ELEMENTWISE(op)                                                           \
  template <class R> LQCD_FN Quad<R> operator op(const Quad<R>& a, const Quad<R>& b) { \
    return {{a.v[0] op b.v[0], a.v[1] op b.v[1], a.v[2] op b.v[2], a.v[3] op b.v[3]}}; \
  }
LQCD_ELEMENTWISE(+)
LQCD_ELEMENTWISE(-)
LQCD_ELEMENTWISE(*)
LQCD_FN Quad<float> larger_magnitude(const Quad<float>& so_far, const Quad<float>& a) {
  Quad<float> result;
  UNROLL for (int i = 0; i < 4; i++)
    result.v[i] = fmaxf(so_far.v[i], fabsf(a.v[i]));
  return result;
}

template <class R> LQCD_FN constexpr Quad<R> quad_of(R a, R b, R c, R d) { return {{a, b, c, d}}; }
template <class R> LQCD_FN Quad<R> per_spin(R first, R second) { return {{first, first, second, second}}; }
template <class R> LQCD_FN R component(const Quad<R>& q, int j) { return q.v[j]; }
template <int J0, int J1, int J2, int J3, class R> LQCD_FN Quad<R> permuted(const Quad<R>& q) {
  return {{q.v[J0], q.v[J1], q.v[J2], q.v[J3]}};
}
template <class To, class R> LQCD_FN Quad<To> convert(const Quad<R>& q) {
  return {{To(q.v[0]), To(q.v[1]), To(q.v[2]), To(q.v[3])}};
}

template <class R> LQCD_FN void spill(R* into, const Quad<R>& q) {
  UNROLL for (int i = 0; i < 4; i++)
    into[i] = q.v[i];
}

// A tile holds planes of 16 bytes a site, then of 8 and of 4, so every access of a warp is contiguous.
template <int W> struct Record {
  unsigned word[W];

  // Of a site's words from k on, in a plane of V. Written so, an address takes two multiply-adds.
  template <class V> static LQCD_FN V* place(const char* field, unsigned site, int k) {
    using Wide = unsigned long long;
    return (V*)(field + Wide(site / TILE) * (TILE * (4 * W - sizeof(V))) + 4 * TILE * k) + site;
  }

  template <bool Streaming = false> LQCD_FN void fetch(const char* field, int site) {
    UNROLL for (int k = 0; k + 4 <= W; k += 4) {
      const uint4 w = load_words<Streaming>(place<uint4>(field, site, k));
      word[k] = w.x, word[k + 1] = w.y, word[k + 2] = w.z, word[k + 3] = w.w;
    }
    if constexpr (W % 4 >= 2) {
      const uint2 w = load_words<Streaming>(place<uint2>(field, site, W / 4 * 4));
      word[W / 4 * 4] = w.x, word[W / 4 * 4 + 1] = w.y;
    }
    if constexpr (W % 2) word[W - 1] = load_words<Streaming>(place<unsigned>(field, site, W - 1));
  }

  LQCD_FN void fetch_if(bool wanted, const char* field, int site) {
    UNROLL for (int k = 0; k + 4 <= W; k += 4)
      load_if<4>(wanted, place<uint4>(field, site, k), word + k);
    if constexpr (W % 4 >= 2) load_if<2>(wanted, place<uint2>(field, site, W / 4 * 4), word + W / 4 * 4);
    if constexpr (W % 2) load_if<1>(wanted, place<unsigned>(field, site, W - 1), word + W - 1);
  }

  // Words 4 k to 4 k + 3, for a k that is not a constant.
  template <bool Streaming> static LQCD_FN Record<4> plane(const char* field, int site, int k) {
    const uint4 w = load_words<Streaming>(place<uint4>(field, site, 4 * k));
    return {{w.x, w.y, w.z, w.w}};
  }

  LQCD_FN void commit(char* field, int site) const {
    UNROLL for (int k = 0; k + 4 <= W; k += 4)
      *place<uint4>(field, site, k) = make_uint4(word[k], word[k + 1], word[k + 2], word[k + 3]);
    if constexpr (W % 4 >= 2)
      *place<uint2>(field, site, W / 4 * 4) = make_uint2(word[W / 4 * 4], word[W / 4 * 4 + 1]);
    if constexpr (W % 2) *place<unsigned>(field, site, W - 1) = word[W - 1];
  }
};
template <int W> using Draft = Record<W>;

// Number i of a record of T. The two halves of a word take different pipes: 16-bit conversions alone are
// slow.
template <class T, int W> LQCD_FN auto number(const Record<W>& record, int i) {
  if constexpr (sizeof(T) == 8)
    return __hiloint2double(record.word[2 * i + 1], record.word[2 * i]);
  else if constexpr (sizeof(T) == 4)
    return __uint_as_float(record.word[i]);
  else {
    if (i % 2 == 0) return float(short(record.word[i / 2]));
    int upper = int(record.word[i / 2]) >> 16;
#ifndef LQCD_HIP
    asm("prmt.b32 %0, %1, 0, 0xbb32;"
        : "=r"(upper)
        : "r"(record.word[i / 2]));  // hides that 16 bits would do
#endif
    return float(upper);
  }
}

template <class T, class R, int W> LQCD_FN Quad<R> widen(const Record<W>& record, int first) {
  Quad<R> result;
  UNROLL for (int i = 0; i < 4; i++)
    result.v[i] = number<T>(record, first + i);
  return result;
}

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 610
#define LQCD_ADDS_SHORTS
// The four shorts from `first` on, plus a `shuffle` of those from `second` on. An integer dot product picks
// and adds a short in one instruction, which leaves half as many numbers to convert.
template <int... I, int W> LQCD_FN Quad<float> add_shuffled(const Record<W>& record, int first, int second) {
  const auto add = [&](int sum, int sign, int i) {
    return __dp2a_lo(int(record.word[i / 2]), (sign & 0xff) << 8 * (i % 2), sum);
  };
  constexpr int picks[] = {I...};
  Quad<float> result;
  UNROLL for (int j = 0; j < 4; j++) {
    const int sign = picks[j] < 0 ? -1 : 1;
    result.v[j] = add(add(0, 1, first + j), sign, second + sign * picks[j] - 1);
  }
  return result;
}
#endif

// Set numbers i and i + 1, for an even i. A short is rounded to the nearest.
template <class T, class R, int W> LQCD_FN void set_pair(Draft<W>& draft, int i, R a, R b) {
  if constexpr (sizeof(T) == 8) {
    draft.word[2 * i] = __double2loint(a), draft.word[2 * i + 1] = __double2hiint(a);
    draft.word[2 * i + 2] = __double2loint(b), draft.word[2 * i + 3] = __double2hiint(b);
  } else if constexpr (sizeof(T) == 4) {
    draft.word[i] = __float_as_uint(a), draft.word[i + 1] = __float_as_uint(b);
  } else {
    constexpr float rounder = 12582912.0f;  // 1.5 * 2^23: adding it leaves the integer in the low bits
    draft.word[i / 2] =
        __byte_perm(__float_as_uint(float(a) + rounder), __float_as_uint(float(b) + rounder), 0x5410);
  }
}

template <class T, class R, int W> LQCD_FN void narrow(Draft<W>& draft, int first, const Quad<R>& q) {
  set_pair<T>(draft, first, q.v[0], q.v[1]);
  set_pair<T>(draft, first + 2, q.v[2], q.v[3]);
}

template <int W> LQCD_FN void set_last_word(Draft<W>& draft, float value) {
  draft.word[W - 1] = __float_as_uint(value);
}

template <int W> LQCD_FN void copy_record(char* to, const char* from, int site) {
  Record<W> record;
  record.fetch(from, site);
  record.commit(to, site);
}

#ifdef LQCD_HIP
#define LQCD_BOUNDS(blocks) __launch_bounds__(128)
#define LQCD_BLOCK_BOUNDS(threads) __launch_bounds__(threads)
#else
#define LQCD_BOUNDS(blocks) __launch_bounds__(128, blocks)
#define LQCD_BLOCK_BOUNDS(threads) __launch_bounds__(threads, (COLUMNS > 2 ? 512 : 768) / (threads))
#endif

#include "gpu_launch.h"
