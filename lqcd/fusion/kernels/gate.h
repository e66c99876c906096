// Each right-hand side has its own status, and a kernel leaves alone those in another.
#include "platform.h"

#define EACH_COLUMN UNROLL for (int c = 0; c < COLUMNS; c++)

LQCD_FN const double* state_of(const Args& a, int group, int c) {
  return (const double*)a.state + (group * COLUMNS + c) / FLAVOURS * a.state_size;
}

LQCD_FN bool is_live(const Args& a, int group, int c) { return state_of(a, group, c)[a.gate] == a.when; }

#define LQCD_GATED
LQCD_FN bool wanted(const Args& a, int group) {
  bool any = false;
  EACH_COLUMN any |= is_live(a, group, c);
  return any;
}
