// The complex entries of a spinor that was loaded from a packed field in double.
#include "colour.h"
#include "spinor.h"

// The spin and the colour must be constants, or else the spinor could not stay in registers.
LQCD_FN Complex entry_of(const Spinor<double>& s, int spin, int colour) {
  const Quad<double>& q = s.q[3 * (spin / 2) + colour];
  return {q.v[2 * (spin % 2)], q.v[2 * (spin % 2) + 1]};
}
