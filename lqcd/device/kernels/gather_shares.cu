// Put this rank's share into every rank's mailbox, and fetch all shares from its own. A mailbox has two halves,
// used in turn, since a peer may begin the next gather while this rank still reads.
#include "barrier.h"

using Word = unsigned long long;

LQCD_FN void finish(const Args& a, int) {
  const unsigned number = next_barrier(a);
  const auto mailbox = [&](int rank) { return ((volatile Word**)a.mailboxes)[rank] + number % 2 * a.phase_words; };
  for (int i = threadIdx.x; i < a.peers * a.words; i += blockDim.x)
    mailbox(i / a.words)[a.rank * a.words + i % a.words] = ((const Word*)a.share)[i % a.words];
  pass_barrier(a, number);
  if (threadIdx.x < a.peers) __threadfence_system();
  __syncthreads();
  for (int i = threadIdx.x; i < a.peers * a.words; i += blockDim.x) ((Word*)a.shares)[i] = mailbox(a.rank)[i];
}
