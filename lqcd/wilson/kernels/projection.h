// The spin structure of a hop. With gamma_mu = [[0, e], [e^dagger, 0]] and a spinor (u, d),
// (1 + sign gamma_mu) (u, d) = (h, sign e^dagger h) with h = u + sign e d.
#include "spinor.h"

// e is -i sigma_k along x, y and z, and -1 along t. These are the arguments of `shuffle` that apply it.
constexpr int E[4][4] = {{4, -3, 2, -1}, {-3, -4, 1, 2}, {2, -1, -4, 3}, {-1, -2, -3, -4}};

template <int Mu, class R> LQCD_FN Quad<R> times_e(const Quad<R>& d) {
  return shuffle<E[Mu][0], E[Mu][1], E[Mu][2], E[Mu][3]>(d);
}

// A forward hop (Step = 1) has 1 - gamma, and a backward hop 1 + gamma.
template <int Mu, int Step, class R> LQCD_FN HalfSpinor<R> project(const Spinor<R>& s) {
  HalfSpinor<R> h;
  UNROLL for (int c = 0; c < 3; c++)
    h.q[c] = s.q[c] + R(-Step) * times_e<Mu>(s.q[3 + c]);
  return h;
}

// The projection of the stored numbers, still to be multiplied by `unit`.
template <class T, int Mu, int Step, int W>
LQCD_FN HalfSpinor<Real<T>> projected(const Record<W>& record, PerSite<Real<T>>& unit) {
  unit = unit_of<T>(record);
#ifdef LQCD_ADDS_SHORTS
  if constexpr (is_half<T>) {
    HalfSpinor<float> h;
    UNROLL for (int c = 0; c < 3; c++)
      h.q[c] = add_shuffled<-Step * E[Mu][0], -Step * E[Mu][1], -Step * E[Mu][2], -Step * E[Mu][3]>(
          record, 4 * c, 12 + 4 * c);
    return h;
  }
#endif
  return project<Mu, Step>(stored_numbers<T, 6>(record));
}

template <class T, int Mu, int Step>
LQCD_FN HalfSpinor<Real<T>> load_projected(const char* field, Index site, PerSite<Real<T>>& unit) {
  Record<WORDS<T, 24>> record;
  record.fetch(field, site);
  return projected<T, Mu, Step>(record, unit);
}

// The same, or if `is_remote` what a halo holds, which is projected already.
template <class T, int Mu, int Step>
LQCD_FN HalfSpinor<Real<T>> load_projected(const char* field, const char* halo, bool is_remote, Index site,
                                           PerSite<Real<T>>& unit) {
#ifdef LQCD_GPU
  // With no branch, the loads of all eight hops stay in flight together. The projection of (h, 0) is h.
  constexpr int whole = WORDS<T, 24>, half = WORDS<T, 12>;
  Record<whole> record = {};
  Record<half> received = {};
  record.fetch_if(!is_remote, field, site);
  received.fetch_if(is_remote, halo, site);
  UNROLL for (int k = 0; k < half; k++)
    record.word[is_half<T> && k == half - 1 ? whole - 1 : k] |= received.word[k];
  return projected<T, Mu, Step>(record, unit);
#else
  return is_remote ? load_unscaled<T, 3>(halo, site, unit) : load_projected<T, Mu, Step>(field, site, unit);
#endif
}

template <int Mu, int Step, class R, class Factor>
LQCD_FN void add_expanded(Spinor<R>& sum, Factor factor, const HalfSpinor<R>& h) {
  constexpr int sign = Mu == 3 ? -Step : Step;  // e^dagger is e along t, and -e otherwise
  UNROLL for (int c = 0; c < 3; c++) {
    sum.q[c] = sum.q[c] + factor * h.q[c];
    sum.q[3 + c] = sum.q[3 + c] + (R(sign) * factor) * times_e<Mu>(h.q[c]);
  }
}
