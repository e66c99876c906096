// Between packing halos into the neighbours' memory and reading those that they have packed.
#include "meeting.h"

LQCD_FN void finish(const Args& a, int) { meet(a, next_meeting(a)); }
