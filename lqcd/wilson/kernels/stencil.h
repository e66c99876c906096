// What a generated kernel needs for a hop: the site terms, and `hop` itself or a call to it.
#include "site_terms.h"

#if CALLS_ROUTINE
LQCD_FN void hop(const Args& a, Index index, int group, Spinor<Work> (&sum)[COLUMNS]) {
  call_routine(a.routine, index, group, &sum[0]);
}
#else
#include "hopping.h"
#endif
