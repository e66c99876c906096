// The first two barriers, with a limit on the wait, so that GPUs which cannot see each other's flags do not hang.
// A peer's second flag answers this rank's first, so it shows that flags arrive while the kernels run.
#include "barrier.h"

LQCD_FN void finish(const Args& a, int) {
  const unsigned first = next_barrier(a);
  for (unsigned number = first; number != first + 2; number++) {
    announce(a, number);
    for (int peer = threadIdx.x; peer < a.peers; peer += blockDim.x) {
      const Flag* here = ((Flag**)a.flags_here)[peer];
      int polls = a.most_polls;
      while (int(*here - number) < 0 && polls > 0) polls--;
      if (polls == 0) *(int*)a.timed_out = 1;
    }
  }
}
