// The hopping term as a routine of its own, for a CPU's kernels to call.
#include "hopping.h"

extern "C" void hopping(const Args* a, Index index, int group, Spinor<Work>* result) {
  Spinor<Work> sum[COLUMNS];  // for all that the compiler knows, `result` might overlap the fields
  hop(*a, index, group, sum);
  UNROLL for (int c = 0; c < COLUMNS; c++)
    result[c] = sum[c];
}
