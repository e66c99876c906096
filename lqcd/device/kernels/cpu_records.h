// A CPU's memory: a site's words lie together, and are read where they are.
#include "cpu_registers.h"

template <int W> struct Record {
  const char* bytes[LANES];
  template <bool Streaming = false> LQCD_FN void fetch(const char* field, Index site) {
    UNROLL for (int lane = 0; lane < LANES; lane++)
      bytes[lane] = field + 4ll * W * in_lane(site, lane);
  }
};

template <int W> struct Draft {
  char bytes[LANES][4 * W];
  LQCD_FN void commit(char* field, Index site) const {
    UNROLL for (int lane = 0; lane < LANES; lane++)
      __builtin_memcpy(field + 4ll * W * in_lane(site, lane), bytes[lane], 4 * W);
  }
};

template <class V> LQCD_FN V read_as(const char* bytes) {
  V value;
  __builtin_memcpy(&value, bytes, sizeof value);
  return value;
}

#if LANES == 1

template <class T, class R, int W> LQCD_FN Quad<R> widen(const Record<W>& record, int first) {
  const auto stored = read_as<Vector<T>>(record.bytes[0] + sizeof(T) * first);
  if constexpr (sizeof(T) == 2)
    return {__builtin_convertvector((Vector<int>{stored[0], stored[1], stored[2], stored[3]}), Vector<R>)};
  else
    return {__builtin_convertvector(stored, Vector<R>)};
}

// Number i of a record of T.
template <class T, int W> LQCD_FN Real<T> number(const Record<W>& record, int i) {
  return read_as<T>(record.bytes[0] + sizeof(T) * i);
}

#else

#ifdef __clang__
#define SHUFFLED(vector, ...) __builtin_shufflevector(vector, vector, __VA_ARGS__)
#else
#define SHUFFLED(vector, ...) __builtin_shuffle(vector, decltype(vector){__VA_ARGS__})
#endif

// Sixteen bytes of each site. Each compiler makes whole loads of only one way to say so.
template <int W> LQCD_FN Vector<float> gathered(const Record<W>& record, int offset) {
  Vector<float> all;
#ifdef __clang__
  UNROLL for (int lane = 0; lane < LANES; lane++)
    __builtin_memcpy((char*)&all + 16 * lane, record.bytes[lane] + offset, 16);
#else
#define AS_ONE_NUMBER(lane) read_as<__int128>(record.bytes[lane] + offset)
  all = (Vector<float>)Vector<__int128, LANES>{EACH_LANE(AS_ONE_NUMBER)};
#endif
  asm("" : "+v"(all));  // or its components would be loaded again one by one
  return all;
}

template <class T, class R, int W> LQCD_FN Quad<R> widen(const Record<W>& record, int first) {
  if constexpr (sizeof(T) == 4) {
    return {gathered(record, 4 * first)};
  } else {
    // Two Quads share a load, which ends within the record. A short twice over, shifted, keeps its sign.
    const bool upper = first / 4 % 2 || first + 8 > 2 * W;
    using Shorts = Vector<short, 8 * LANES>;
    const Shorts s = (Shorts)gathered(record, 2 * (first - 4 * upper));
#define TWICE_FROM(i) i, i, i + 1, i + 1, i + 2, i + 2, i + 3, i + 3
#define LOWER_TWICE(lane) TWICE_FROM(8 * lane)
#define UPPER_TWICE(lane) TWICE_FROM(8 * lane + 4)
    const Shorts doubled = upper ? SHUFFLED(s, EACH_LANE(UPPER_TWICE)) : SHUFFLED(s, EACH_LANE(LOWER_TWICE));
    return {__builtin_convertvector((Vector<int>)doubled >> 16, Vector<R>)};
  }
}

template <class T, int W> LQCD_FN PerSite<float> number(const Record<W>& record, int i) {
  constexpr int last_quad = 4 * W / int(sizeof(T)) - 4;
  const int first = i / 4 * 4 < last_quad ? i / 4 * 4 : last_quad;
  return component(widen<T, float>(record, first), i - first);
}

#endif

constexpr float ROUNDER = 12582912.0f;  // 1.5 * 2^23: adding it leaves the integer in the low bits

// Set numbers i and i + 1, for an even i, in a kernel of one lane. A short is rounded to the nearest.
template <class T, class R, int W> LQCD_FN void set_pair(Draft<W>& draft, int i, R a, R b) {
  const auto stored = [](R value) { return sizeof(T) == 2 ? T(float(value) + ROUNDER - ROUNDER) : T(value); };
  const T pair[2] = {stored(a), stored(b)};
  __builtin_memcpy(draft.bytes[0] + sizeof(T) * i, pair, sizeof pair);
}

template <class T, class R, int W> LQCD_FN void narrow(Draft<W>& draft, int first, const Quad<R>& q) {
  Vector<T> stored;
  if constexpr (sizeof(T) == 2)
    stored = __builtin_convertvector((Vector<int>)(q.v + ROUNDER), Vector<short>);
  else
    stored = __builtin_convertvector(q.v, Vector<T>);
  UNROLL for (int lane = 0; lane < LANES; lane++)
    __builtin_memcpy(draft.bytes[lane] + sizeof(T) * first, (const T*)&stored + 4 * lane, 4 * sizeof(T));
}

template <int W> LQCD_FN void set_last_word(Draft<W>& draft, PerSite<float> value) {
  UNROLL for (int lane = 0; lane < LANES; lane++) {
    const float word = in_lane(value, lane);
    __builtin_memcpy(draft.bytes[lane] + 4 * (W - 1), &word, 4);
  }
}

template <int W> LQCD_FN void copy_record(char* to, const char* from, int site) {
  __builtin_memcpy(to + 4ll * W * site, from + 4ll * W * site, 4 * W);
}
