// The spin structure of a hop. With gamma_mu = [[0, e], [e^dagger, 0]] and a spinor (u, d),
// (1 + sign gamma_mu) (u, d) = (h, sign e^dagger h) with h = u + sign e d.
#include "spinor.h"

// e is -i sigma_k along x, y and z, and -1 along t.
template <int Mu, class R> LQCD_FN Quad<R> times_e(const Quad<R>& d) {
  if constexpr (Mu == 0)
    return shuffle<4, -3, 2, -1>(d);
  else if constexpr (Mu == 1)
    return shuffle<-3, -4, 1, 2>(d);
  else if constexpr (Mu == 2)
    return shuffle<2, -1, -4, 3>(d);
  else
    return shuffle<-1, -2, -3, -4>(d);
}

// A forward hop (Step = 1) has 1 - gamma, and a backward hop 1 + gamma.
template <int Mu, int Step, class R> LQCD_FN HalfSpinor<R> project(const Spinor<R>& s) {
  HalfSpinor<R> h;
  UNROLL for (int c = 0; c < 3; c++)
    h.q[c] = s.q[c] + R(-Step) * times_e<Mu>(s.q[3 + c]);
  return h;
}

template <int Mu, int Step, class R, class Factor>
LQCD_FN void add_expanded(Spinor<R>& sum, Factor factor, const HalfSpinor<R>& h) {
  constexpr int sign = Mu == 3 ? -Step : Step;  // e^dagger is e along t, and -e otherwise
  UNROLL for (int c = 0; c < 3; c++) {
    sum.q[c] = sum.q[c] + factor * h.q[c];
    sum.q[3 + c] = sum.q[3 + c] + (R(sign) * factor) * times_e<Mu>(h.q[c]);
  }
}
