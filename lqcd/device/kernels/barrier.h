// A barrier among the GPUs of a node, for one block. Each rank numbers its barriers, writes that number into a flag
// of each of its a.peers, and waits until it has theirs. A peer may be one barrier ahead by then.
#include "platform.h"

using Flag = volatile unsigned;

LQCD_FN unsigned next_barrier(const Args& a) { return *(Flag*)a.barriers_passed + 1; }

LQCD_FN void announce(const Args& a, unsigned number) {
  __syncthreads();
  for (int peer = threadIdx.x; peer < a.peers; peer += blockDim.x) {
    Flag* there = ((Flag**)a.flags_there)[peer];
    __threadfence_system();
    *there = number;
  }
  if (is_leader()) *(Flag*)a.barriers_passed = number;
}

// All that this rank has written is visible to a peer that has left the barrier. The wait has no limit, since a
// peer's host may be busy for any time before it launches its kernel.
LQCD_FN void pass_barrier(const Args& a, unsigned number) {
  announce(a, number);
  for (int peer = threadIdx.x; peer < a.peers; peer += blockDim.x) {
    const Flag* here = ((Flag**)a.flags_here)[peer];
    while (int(*here - number) < 0) {}
  }
}
