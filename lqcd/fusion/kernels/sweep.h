// What the generated site kernels are made of. R is their arithmetic type.
#include "gate.h"
#include "spinor.h"

LQCD_FN Index site_of(const Args& a, Index item) {
  return LISTED ? each_site(item, [&](int each) { return ((const int*)a.site_list)[each]; }) : item;
}

LQCD_FN R factor(const Args& a, int slot, int group, int c) { return state_of(a, group, c)[slot]; }

// A hop whose links overflow the cache keeps that for the neighbours.
#ifndef STREAM_LINKS
#define STREAM_LINKS false
#endif

template <class T> LQCD_FN Spinor<R> load_column(const Args& a, char* field, Index site, int group, int c) {
  return convert<R>(load_spinor<T, STREAM_LINKS>(column_of<T>(field, group * COLUMNS + c, a.padded), site));
}

template <class T>
LQCD_FN void store_columns(const Args& a, char* field, Index site, int group, const Spinor<R> (&v)[COLUMNS]) {
  EACH_COLUMN {
    if (COLUMNS == FLAVOURS || is_live(a, group, c))
      store<T>(column_of<T>(field, group * COLUMNS + c, a.padded), site, v[c]);
  }
}
