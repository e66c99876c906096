// Apply the updates of x that several iterations put off. Their vectors v_j wait in a ring, and their
// coefficients in the state. Without SHIFTS: x += sum_j alpha_j v_j. With them, for each shift:
// p = zeta_j v_j + beta_j p and x += alpha_j p, for j in turn. A group is one column of one shift.
#include "spinor.h"

constexpr int WEIGHTS = SHIFTS ? 3 : 1;

LQCD_FN const double* state_of(const Args& a, int group) {
  return (const double*)a.state + group % a.columns / FLAVOURS * a.state_size;
}
LQCD_FN const double* weights_of(const Args& a, int group, int j) {
  return state_of(a, group) + a.weights + WEIGHTS * (j * (a.groups / a.columns) + group / a.columns);
}

#define LQCD_GATED
LQCD_FN bool wanted(const Args& a, int group) {
  return state_of(a, group)[a.pending] > 0 && weights_of(a, group, 0)[0] != 0;
}

LQCD_FN void work(const Args& a, int item, int group, double*) {
  using R = Real<Store>;
  const int pending = state_of(a, group)[a.pending];
  Spinor<R> sum = {}, p;
  if constexpr (SHIFTS) p = load_spinor<Store>(column_of<Store>(a.directions, group, a.padded), item);
  for (int j = 0; j < pending; j++) {
    const double* weights = weights_of(a, group, j);
    const Spinor<R> v =
        load_spinor<Store>(column_of<Store>(a.ring, j * a.columns + group % a.columns, a.padded), item);
    if constexpr (SHIFTS) p = R(weights[1]) * v + R(weights[2]) * p;
    sum = sum + R(weights[0]) * (SHIFTS ? p : v);
  }
  if constexpr (SHIFTS) store<Store>(column_of<Store>(a.directions, group, a.padded), item, p);
  char* x = column_of<Solution>(a.x, group, a.padded);
  store<Solution>(x, item, load_spinor<Solution>(x, item) + convert<Solution>(sum));
}
