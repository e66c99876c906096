// A barrier with the neighbours, between writing faces into their memory and reading those that they wrote.
#include "barrier.h"

LQCD_FN void finish(const Args& a, int) { pass_barrier(a, next_barrier(a)); }
